import pytest

ASKED = {"tenant": "vision", "pool": "h100", "guaranteed": 8, "reason": "A deadline."}


@pytest.fixture
def path(api):
    made = api("lead").post("quota-requests/", ASKED)
    assert (made.status, made.json["state"], made.json["grant"]) == (201, "pending", None)
    return f"quota-requests/{made.json['id']}/"


def test_an_approval_takes_effect_and_is_audited(api, path):
    approved = api("admin").post(f"{path}approve/").json
    assert (approved["state"], approved["grant"]["guaranteed"]) == ("approved", 8)

    [usage] = api("viewer").get("quotas/").results
    assert (usage["guaranteed"], usage["granted"], usage["limit"]) == (16, 8, 40)
    [entry] = api("viewer").get("audit/?action=request.approve").results
    assert (entry["actor"], entry["old"]["guaranteed"], entry["new"]["guaranteed"]) == ("admin", 8, 16)


def test_a_reduction_keeps_both_what_was_asked_and_what_was_given(api, path):
    api("admin").post(f"{path}approve/", {"guaranteed": 2, "note": "All that is spare."})

    found = api("lead").get(path).json
    assert (found["state"], found["guaranteed"], found["grant"]["guaranteed"]) == ("reduced", 8, 2)


def test_a_refusal_needs_a_note_and_is_final(api, path):
    assert api("admin").post(f"{path}refuse/").problem == (400, "invalid", "note")
    assert api("admin").post(f"{path}refuse/", {"note": "No room."}).json["state"] == "refused"
    assert api("admin").post(f"{path}approve/").problem == (409, "already_decided", None)


def test_a_lead_withdraws_but_cannot_approve(api, path):
    assert api("lead").post(f"{path}approve/").problem == (403, "forbidden", None)
    assert api("lead").post(f"{path}withdraw/").json["state"] == "withdrawn"


def test_a_get_decides_nothing(api, path):
    assert api("admin").get(f"{path}approve/").status == 405
    assert api("admin").get(path).json["state"] == "pending"


def test_another_team_can_neither_see_nor_make_a_request(api, path):
    assert api("neighbour").get(path).problem == (404, "not_found", None)
    assert api("neighbour").get("quota-requests/").results == []
    assert api("neighbour").post("quota-requests/", ASKED).problem == (404, "not_found", "tenant")
