"""Tries every route of the route matrix as a user whose rights have ended, and with a team's token."""

import json

import pytest
from django.db import transaction
from django.test import Client

from portal.notifications.models import Delivery, Webhook
from portal.notifications.sponsors import why_suspended
from scheduling.actions.jobs.cancel import cancel_job
from scheduling.actions.tenants.lifecycle import remove_tenant
from scheduling.actions.tenants.people import remove_person
from tenants.access import actor_for_user, effective_token_role
from tenants.actions.access.members import remove_member
from tenants.actions.access.people import issue_password
from tenants.actions.access.tokens import revoke_token
from tenants.actor import COMMAND_LINE
from tenants.models import AuditEntry, Token, User
from tests.support.notifications import deliver_all
from tests.support.routes import BODIES, create_route_objects, read_matrix
from tests.support.sso_user import own_token, sign_in_with_groups, team_token

SECRET_NAME = "unannounced-model"


def lapse(world):
    world.clock.advance(days=30)


def lapse_with_a_password(world):
    issue_password({"username": "ada"}, actor=COMMAND_LINE)
    lapse(world)


ENDINGS = {
    "lapses": lapse,
    "lapses with a password": lapse_with_a_password,
    "leaves the groups": lambda world: sign_in_with_groups(),
    "is removed": lambda world: remove_person(world.user("ada"), {"keep_jobs": True}, actor=world.actor("admin")),
}
IN_ONE_TEAM = {
    "is taken out of the team": lambda world: remove_member(world.tenant("vision"), "ada", actor=COMMAND_LINE),
    "loses the team": lambda world: remove_tenant(world.tenant("vision"), actor=COMMAND_LINE),
}


def with_token(secret):
    return Client(headers={"Authorization": f"Bearer {secret}"})


@pytest.mark.parametrize("ending", ENDINGS)
def test_no_session_or_token_reads_anything_once_its_users_rights_end(world, ada, ending, settings):
    """Ada is a lead and an admin by group. No task runs between the end of her rights and the reads."""
    sign_in_with_groups("leads", "ops")
    world.submit("ada", tenant="vision", name=SECRET_NAME, gpus=1)
    ids = create_route_objects(world)
    programs = [with_token(own_token(world)), with_token(team_token(world)[1])]
    assert all(SECRET_NAME in program.get("/api/v1/jobs/").text for program in programs)

    ENDINGS[ending](world)
    settings.FAIRWAY_OIDC_ISSUER = ""  # there is no provider for the sign-in route to call
    browser = Client()
    browser.force_login(world.user("ada"))
    leaks = []
    for method, path, statuses, _ in read_matrix(ids):
        for client in () if method != "GET" else programs if path.startswith(("/api/", "/metrics")) else [browser]:
            answer = client.get(path)
            is_open = answer.status_code == 200 and statuses["outsider"] != "200"
            if is_open or answer.status_code >= 500 or SECRET_NAME.encode() in answer.getvalue():
                leaks.append((path, answer.status_code))
    assert leaks == []


@pytest.mark.parametrize("ending", ENDINGS | IN_ONE_TEAM)
def test_no_mail_or_webhook_is_sent_once_its_users_rights_end(world, ada, smtp, receiver, ending):
    """This covers both later events and deliveries that were already pending."""
    mailbox = smtp()
    receiver.hook(world, "ada", tenant=None), receiver.hook(world, "ada")
    jobs = [world.submit("ada", name=f"{SECRET_NAME}-{number}") for number in range(3)]

    def cancel():
        cancel_job(jobs.pop(), actor=world.actor("admin"))
        deliver_all()

    def leaked():
        bodies = [str(message) for _, message in mailbox.messages] + [body.decode() for *_, body in receiver.posts]
        return sum(SECRET_NAME in body for body in bodies)

    cancel(), cancel()
    assert (leaked(), Delivery.objects.pending().count()) == (3, 3)
    (ENDINGS | IN_ONE_TEAM)[ending](world)
    cancel()
    world.clock.advance(hours=2)
    deliver_all()
    assert (leaked(), Delivery.objects.pending().count()) == (3, 0)


def access(now):
    """Returns every means of access to a team: users' roles, working tokens and working webhooks."""
    actors = [actor_for_user(user) for user in User.objects.all()]
    return {
        *((actor.name, str(role), tenant) for actor in actors for tenant, role in actor.roles.items()),
        *(("admin", actor.name) for actor in actors if actor.is_admin),
        *(
            ("token", token.pk)
            for token in Token.objects.live(now)
            if token.user or effective_token_role(token, now, {})
        ),
        *(("webhook", webhook.pk) for webhook in Webhook.objects.all() if not why_suspended(webhook, now)),
    }


@pytest.mark.parametrize("maker", ["ada", ""])
def test_a_tokens_writes_are_audited_with_its_sponsor_and_grant_no_lasting_access(world, ada, maker):
    """Every body in the matrix that names a user names ada, so this also tries each way of keeping her access."""
    ids = create_route_objects(world)
    token, secret = team_token(world, by=maker)
    if not maker:
        sign_in_with_groups()  # she has left, and still has the secret
    program, written = with_token(secret), set()

    def access_after(method, path, body):
        with transaction.atomic():
            last = AuditEntry.objects.first().pk
            status = program.generic(method, path, json.dumps(body), "application/json").status_code
            entries = AuditEntry.objects.filter(pk__gt=last)
            assert set(entries.values_list("actor", "sponsor")) <= {("ci (token)", maker)}, (method, path)
            written.update(entries.values_list("action", flat=True))
            sign_in_with_groups() if maker else revoke_token(token, actor=COMMAND_LINE)
            left = access(world.clock.now)
            transaction.set_rollback(True)
        assert status < 500, (method, path)
        return left

    before = access_after("GET", "/api/v1/me/", {})
    writes = [(method, path, body) for method, path, _, body in read_matrix(ids) if method != "GET" and "/api/" in path]
    writes.append(("POST", "/api/v1/webhooks/", BODIES["hook"] | {"tenant": "vision"}))
    assert [(method, path) for method, path, body in writes if access_after(method, path, body) - before] == []
    assert {"job.submit", "job.cancel", "template.update", "webhook.create", "request.create"} <= written
    assert ("member.add" in written) == (not maker)
