"""Caps per person, and removing a member."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from scheduling.snapshot.jobs import to_engine_job
from scheduling.snapshot.load import load_snapshot
from tenants.actions.access.members import set_member
from tenants.actions.access.tokens import create_token
from tenants.actions.quotas.caps import set_person_cap
from tenants.actions.tenants import save_tenant
from tenants.actor import COMMAND_LINE
from tenants.errors import Refusal
from tenants.models import Membership

CAP = "/teams/vision/people/cap/"


def test_a_leads_caps_are_enforced_and_never_exceed_an_admins(world, visit):
    lead = visit("lead")
    lead.fill(CAP, {"gpus": "4"})
    assert "Everyone else 4 lead 12" in lead.fill(f"{CAP}?username=lead", {"gpus": "12"}).part("person-caps")
    jobs = [world.submit(who, gpus=4, cpu=1) for who in ("member", "member", "lead", "lead")]
    world.run_for(2)
    assert [job.attempts.count() for job in jobs] == [1, 0, 1, 1]
    assert "4 of 4 GPUs for member in lab At the cap" in lead.open("/teams/vision/").part("rules")
    with pytest.raises(Refusal, match="cap per person in vision is 4"):
        world.submit(gpus=8)
    # A limit earns a gang an earlier turn against other teams, which no lead may give to their own.
    assert not load_snapshot(world.pool().cluster, world.clock.now).ledger.is_bounded(to_engine_job(jobs[1]), "h100")

    save_tenant(world.tenant("vision"), {"person_limit": 8, "cpu_limit": "16"}, actor=COMMAND_LINE)
    assert "capped each person at 8" in lead.fill(CAP, {"gpus": "9"}).problem("gpus")
    assert "neighbour is not in vision" in lead.fill(CAP, {"username": "neighbour"}).problem("username")
    third = world.submit("lead", gpus=4, cpu=1)
    lead.fill(CAP, {"gpus": ""})
    world.run_for(2)
    assert (jobs[1].attempts.count(), third.attempts.count()) == (1, 0)
    assert "4 of 16 CPUs in lab" in lead.open("/teams/vision/").part("rules")


def test_a_leavers_jobs_and_tokens_go_with_them_if_asked(world, visit):
    vision = world.tenant("vision")
    set_member(vision, {"username": "member", "role": "lead"}, actor=COMMAND_LINE)
    for maker in ("member", "lead"):
        create_token(vision, {"name": f"by-{maker}"}, actor=world.actor(maker))
    world.submit(), world.submit("lead")
    url = f"/teams/vision/people/{Membership.objects.get(user__username='member').pk}/leave/"

    assert "1 unfinished job here, and made the service token by-member." in visit("lead").open(url).text
    page = visit("lead").press(url, {"cancel_jobs": "on", "revoke_tokens": "on"})
    assert ("by-member" in page.part("tokens"), "by-lead" in page.part("tokens")) == (False, True)
    assert [job.submitted_by for job in vision.jobs.unfinished()] == ["lead"]
    assert world.actor("member").roles == {}


def test_more_people_and_jobs_take_no_more_queries(world, visit):
    lead, vision = visit("lead"), world.tenant("vision")

    def queries_with(names):
        for name in names:
            set_member(vision, {"username": name, "role": "member"}, actor=COMMAND_LINE)
            set_person_cap(vision, {"username": name, "gpus": 10}, actor=COMMAND_LINE)
            world.submit(name, gpus=5, workers=2), world.submit(name, gpus=1, workers=10)
        world.run_for(2)
        with CaptureQueriesContext(connection) as captured:
            assert {lead.open(f"/teams/vision/{tab}").status for tab in ("", "queue/", "people/")} == {200}
        return len(captured)

    assert queries_with("a") >= queries_with("bc")
