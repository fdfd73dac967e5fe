from datetime import timedelta

import pytest

from tests.support.api_client import Api


def test_me_says_whom_a_token_acts_as(world, api):
    in_90_days = (world.clock.now + timedelta(days=90)).isoformat().replace("+00:00", "Z")
    free = {"scopes": [], "highest_tier": None, "expires_at": in_90_days}
    assert api("lead").get("me/").json == {"name": "lead", "admin": False, "roles": {"vision": "lead"}, **free}
    assert api("admin").get("me/").json == {"name": "admin", "admin": True, "roles": {}, **free}


def test_no_token_gets_a_problem_and_no_login_page(world):
    answer = Api(None).get("me/")
    assert answer.problem == (401, "not_authenticated", None)
    assert answer.headers["WWW-Authenticate"] == "Bearer"


@pytest.mark.parametrize("header", ["Bearer", "Bearer fw_0123456789ab_00", "Bearer é\0", "Basic YTpi", "fw_0123"])
def test_a_bad_token_is_refused(world, header):
    assert Api(None).get("me/", headers={"Authorization": header}).problem == (401, "authentication_failed", None)


def test_a_signed_in_browser_is_not_let_in(world, client):
    client.force_login(world.user("admin"))
    assert client.get("/api/v1/me/").status_code == 401
