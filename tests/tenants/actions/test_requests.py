import pytest

from tenants.access import actor_for_token
from tenants.actions.access.tokens import create_token
from tenants.actions.quotas.requests import refuse_request, request_quota, withdraw_request
from tenants.actions.tenants import remove_quota, set_quota
from tenants.actor import COMMAND_LINE
from tenants.errors import Conflict, Forbidden, Invalid, NotFound
from tenants.models import AuditEntry, Grant
from tests.support.quota_requests import approve, ask, quota_at


def test_a_request_takes_effect_only_once_it_is_approved(world):
    request = ask(world, 8)
    assert quota_at(world) == (8, 32)

    approve(world, request)
    assert quota_at(world) == (16, 40)
    assert (request.state, request.decided_by) == ("approved", "admin")


def test_grants_stack_and_expire_by_the_clock_alone(world):
    set_quota(world.tenant("vision"), world.pool(), {"limit": 8}, actor=COMMAND_LINE)
    remove_quota(world.tenant("speech"), world.pool(), actor=COMMAND_LINE)
    approve(world, ask(world, 8, start=100, end=200))
    approve(world, ask(world, 8, start=150, end=300))
    ask(world, 8, start=200, end=400)  # a renewal that nobody decides

    expected = {99: 8, 100: 16, 150: 24, 200: 16, 300: 8}
    assert {minute: quota_at(world, minute) for minute in expected} == {at: (n, n) for at, n in expected.items()}


def test_a_second_approval_from_a_stale_page_changes_nothing(world):
    request = ask(world, 4)
    stale = type(request).objects.get()
    approve(world, request)
    with pytest.raises(Conflict, match="already approved by admin"):
        approve(world, stale)

    assert Grant.objects.count() == AuditEntry.objects.filter(action="request.approve").count() == 1


def test_reducing_needs_a_note_and_lowers_the_limit_alike(world):
    request = ask(world, 8, limit=16)
    with pytest.raises(Invalid, match="Say why"):
        approve(world, request, guaranteed=2)
    approve(world, request, guaranteed=2, note="All that is spare.")

    assert (request.state, request.note, quota_at(world)) == ("reduced", "All that is spare.", (10, 42))


@pytest.mark.parametrize("given", [{"guaranteed": 9}, {"limit": 9}, {"limit": 7}, {"guaranteed": 0}])
def test_an_approval_gives_something_and_no_more_than_was_asked(world, given):
    with pytest.raises(Invalid) as caught:
        approve(world, ask(world, 8), note="Why.", **given)
    assert caught.value.field in given


@pytest.mark.parametrize(
    ("asked", "field"),
    [
        ({"guaranteed": 0}, "guaranteed"),
        ({"limit": 7}, "limit"),
        ({"end": -1}, "ends_at"),
        ({"start": 10, "end": 10}, "ends_at"),
        ({"pool": "a100"}, "pool"),
        ({"reason": " "}, "reason"),
    ],
)
def test_an_invalid_request_is_refused(world, asked, field):
    with pytest.raises(Invalid) as caught:
        ask(world, **asked)
    assert caught.value.field == field


def test_a_grant_never_begins_before_its_approval(world):
    request = ask(world, 8, start=10)
    world.clock.advance(minutes=30)
    assert approve(world, request).starts_at == world.clock.now


def test_a_request_whose_period_is_over_can_only_be_refused(world):
    request = ask(world, 8, end=10)
    world.clock.advance(minutes=10)
    with pytest.raises(Conflict, match="is over"):
        approve(world, request)

    refuse_request(request, {"note": "Too late."}, actor=world.actor("admin"))
    assert (request.state, quota_at(world)) == ("refused", (8, 32))


def test_a_refusal_needs_a_note(world):
    with pytest.raises(Invalid, match="Say why"):
        refuse_request(ask(world), {}, actor=world.actor("admin"))


def test_a_withdrawn_request_cannot_be_approved(world):
    withdraw_request(request := ask(world), actor=world.actor("lead"))
    with pytest.raises(Conflict, match="withdrawn"):
        approve(world, request)


@pytest.mark.parametrize(("who", "refusal"), [("viewer", Forbidden), ("member", Forbidden), ("neighbour", NotFound)])
def test_only_a_lead_asks_or_withdraws(world, who, refusal):
    with pytest.raises(refusal):
        ask(world, by=who)
    with pytest.raises(refusal):
        withdraw_request(ask(world), actor=world.actor(who))


def test_an_admin_cannot_approve_their_own_request_even_by_way_of_a_token(world):
    vision = world.tenant("vision")
    _, secret = create_token(vision, {"name": "ci", "role": "lead"}, actor=world.actor("admin"))
    by_token = request_quota(vision, {"pool": "h100", "guaranteed": 1, "reason": "CI."}, actor=actor_for_token(secret))

    for request in (ask(world, by="admin"), by_token):
        with pytest.raises(Forbidden, match="Another admin"):
            approve(world, request)
