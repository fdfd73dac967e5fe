"""Forms that are sent at the same moment neither overwrite each other nor skip a confirmation."""

from functools import partial

import pytest

from tenants.actions.access.members import set_member
from tenants.actions.access.people import issue_password
from tenants.actor import COMMAND_LINE
from tenants.models import AuditEntry, Membership, User
from tests.support.pages.forms import form_at
from tests.support.threads import run_concurrently

pytestmark = [pytest.mark.races, pytest.mark.django_db(transaction=True)]


def send_together(visit, sendings):
    """Takes a username, an address and changes for each, and returns the statuses in order."""
    calls = []
    for username, url, changes in sendings:
        client = visit(username).client
        calls.append(partial(form_at(client, url).send, client, changes))
    return sorted(response.status_code for response in run_concurrently(calls))


def test_of_edits_that_are_sent_together_one_is_saved(world, visit):
    for url, name, value in (
        ("/teams/vision/quotas/h100/", "guaranteed", "1{}"),
        ("/admin/tiers/training/edit/", "grace", "1{}m"),
        ("/teams/vision/people/cap/", "gpus", "1{}"),
        (f"/admin/people/{world.user('lead').pk}/edit/", "email", "{}@example.com"),
    ):
        entries = AuditEntry.objects.count()
        statuses = send_together(visit, [("admin", url, {name: value.format(n)}) for n in range(3)])
        assert (statuses, AuditEntry.objects.count()) == ([200, 200, 302], entries + 1), url


def test_of_two_leads_who_leave_together_one_stays(world, visit):
    set_member(world.tenant("vision"), {"username": "member", "role": "lead"}, actor=COMMAND_LINE)
    leads = Membership.objects.filter(tenant__name="vision", role="lead")
    leavings = [(held.user.username, f"/teams/vision/people/{held.pk}/leave/", {}) for held in leads.all()]
    assert (send_together(visit, leavings), leads.count()) == ([200, 302], 1)


def test_a_person_who_is_added_several_times_at_once_gets_one_account_and_one_password(world, visit):
    issue_password({"username": "grace", "admin": True}, actor=COMMAND_LINE)
    add = "/admin/people/password/"
    send_together(visit, [(admin, add, {"username": "ada"}) for admin in ("admin", "grace")])
    send_together(visit, [("lead", "/teams/vision/members/", {"username": name}) for name in ("bob", "Bob", "BOB")])
    assert AuditEntry.objects.filter(action="person.password", target="ada").count() == 1
    assert User.objects.filter_username("bob").count() == 1
