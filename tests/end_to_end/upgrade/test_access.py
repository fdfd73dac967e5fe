"""An upgrade gives an expiry to access that had none, and stops no token on the day of the upgrade."""

from datetime import timedelta

import pytest
from django.db import connection
from django.db.migrations.loader import MigrationLoader

from portal.notifications.models import Webhook
from portal.notifications.sponsors import why_suspended
from scheduling.models import Job, JobTemplate, Sweep
from tenants.access import actor_for_token
from tenants.errors import TokenSuspended
from tenants.models import Token
from tests.support.migrated import migrate, row_factory

BEFORE = [("tenants", "0008_sent_forms"), ("notifications", "0001_initial")]


@pytest.mark.slow
def test_expiry_periods_of_existing_tokens_and_sso_rights_start_at_the_upgrade(transactional_db, clock):
    secrets = {}
    try:
        migrate(BEFORE)
        apps = MigrationLoader(connection).project_state(BEFORE).apps
        make = row_factory(apps)

        def token(name, **fields):
            made = Token()
            secrets[name] = made.new_secret()
            make("tenants.Token", name=name, key=made.key, digest=made.digest, created_at=long_ago, **fields)

        long_ago = clock.now - timedelta(days=400)
        research = make("tenants.Tenant", name="research", kind="department")
        team = make("tenants.Tenant", name="vision", parent=research)
        ada = make("tenants.User", username="ada", password="!", sso_subject="s1", last_login=long_ago)
        lead, leaver = (make("tenants.User", username=name, password="hash") for name in ("lead", "leaver"))
        make("tenants.Membership", tenant=team, user=ada, role="lead", group_role="lead")
        make("tenants.Membership", tenant=research, user=lead, role="lead")
        token("sso", user=ada), token("local", user=lead)
        for name, creator in (("by ada", ada), ("by lead", lead), ("by leaver", leaver), ("by command", None)):
            token(name, tenant=team, role="lead", creator=creator)
        for maker in ("ada", "lead", "leaver", "by lead (token)", "gone (token)"):
            make("notifications.Webhook", tenant=team, created_by=maker, kinds=[])
    finally:
        migrate()

    def works(secret):
        try:
            return (actor := actor_for_token(secret)) and actor.roles[team.pk] == "lead"
        except TokenSuspended:
            return False

    def working():
        webhooks = [webhook.created_by for webhook in Webhook.objects.all() if not why_suspended(webhook, clock.now)]
        return [name for name, secret in secrets.items() if works(secret)], webhooks

    clock.advance(days=29)
    assert working() == (list(secrets), ["ada", "lead", "by lead (token)"])
    clock.advance(days=1)
    assert working() == (["local", "by lead", "by leaver", "by command"], ["lead", "by lead (token)"])
    clock.advance(days=60)
    assert working()[0] == ["by lead", "by command"]


@pytest.mark.slow
def test_old_jobs_are_linked_to_a_team_token_only_if_no_other_could_have_submitted_them(transactional_db, clock):
    def day(number):
        return clock.now + timedelta(days=number - 100)

    try:
        apps = migrate([("tenants", "0011_usernames_ignore_case"), ("scheduling", "0012_refusals")])
        make = row_factory(apps)

        research = make("tenants.Tenant", name="research", kind="department")
        team = make("tenants.Tenant", name="vision", namespace="vision", parent=research)
        other = make("tenants.Tenant", name="speech", namespace="speech")
        for key, tenant, made, expiry in (
            ("old", team, 0, day(20)),
            ("new", research, 10, None),
            ("x", other, 0, None),
        ):
            make(
                "tenants.Token",
                name="ci",
                key=key,
                tenant=tenant,
                role="member",
                created_at=day(made),
                expires_at=expiry,
            )
        where = {"cluster": make("tenants.Cluster", name="lab"), "tier": make("tenants.Tier", name="low", priority=1)}
        for sender, sent in (("ci (token)", 5), ("ci (token)", 15), ("ci (token)", 25), ("ada", 25)):
            make("scheduling.Job", tenant=team, **where, pools=[], gpus=1, submitted_by=sender, submitted_at=day(sent))
        make("scheduling.Sweep", tenant=team, spec={}, variants=[], submitted_by="ci (token)", submitted_at=day(25))
        make("scheduling.JobTemplate", tenant=team, spec={}, shared=True, saved_by="ci (token)", saved_at=day(25))
    finally:
        migrate()

    found = [
        list(model.objects.order_by("pk").values_list("token__key", flat=True)) for model in (Job, Sweep, JobTemplate)
    ]
    assert found == [["old", None, "new", None], ["new"], ["new"]]
