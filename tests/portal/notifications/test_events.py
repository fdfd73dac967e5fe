"""Who is notified of which events."""

from datetime import timedelta

from portal.notifications.models import Notification
from scheduling.actions.fleet.layout_steps import fail_step
from scheduling.actions.fleet.layouts import request_layout
from scheduling.actions.fleet.maintenance import end_maintenance, plan_maintenance
from scheduling.actions.fleet.node_health import report_fault
from scheduling.actions.jobs.cancel import cancel_job
from scheduling.actions.jobs.team_queue import reorder_job
from scheduling.models import AppliedQuota, ClusterStatus, Node
from tenants.actions.access.members import remove_member, set_member
from tenants.actions.access.tokens import create_token
from tenants.actions.quotas.moves import shift_quota
from tenants.actions.quotas.requests import refuse_request, renew_grant
from tenants.actions.team_requests import approve_team_request, request_team
from tenants.actions.tenants import set_quota
from tenants.hardware.mig_layouts import Layout
from tests.support.notifications import read_inbox
from tests.support.quota_requests import approve, ask

GPUS = "4 more guaranteed GPUs in h100"


def test_each_stage_of_a_request_is_notified_from_filing_to_the_end_of_its_grant(world):
    request = ask(world, 4, end=3 * 24 * 60)
    assert (read_inbox(world, "admin"), read_inbox(world, "lead")) == ([f"vision asks for {GPUS}"], [])
    approve(world, request)
    assert read_inbox(world, "lead") == [f"The request for {GPUS} was approved"]
    world.cycle()
    assert read_inbox(world, "lead") == [f"The grant of {GPUS} is in force"]

    heard = []
    for hour in (24, 53, 54, 60, 69, 71, 72, 75):
        world.clock.now = request.requested_at + timedelta(hours=hour)
        heard += [(hour, title.removeprefix(f"The grant of {GPUS} ")) for title in read_inbox(world, "lead")]
    assert heard == [(54, "ends in 18 h"), (69, "ends in 3 h"), (72, "has ended")]
    assert read_inbox(world, "admin") == read_inbox(world, "member") == read_inbox(world, "neighbour") == []


def test_a_long_grant_gets_a_reminder_a_week_ahead_unless_it_is_renewed(world):
    request = ask(world, 4, end=90 * 24 * 60)
    approve(world, request)
    read_inbox(world, "lead")
    world.clock.advance(days=83)
    assert read_inbox(world, "lead") == [f"The grant of {GPUS} ends in 7 d"]
    approve(world, renew_grant(request, {"reason": "Still."}, actor=world.actor("lead")))
    world.clock.advance(days=6, hours=12)
    assert read_inbox(world, "lead") == [f"The request for {GPUS} was approved"]


def test_a_refusal_a_failed_sync_and_a_new_team_are_notified(world):
    refuse_request(ask(world, 4), {"note": "No room."}, actor=world.actor("admin"))
    approve(world, ask(world, 4))
    world.cycle()
    AppliedQuota.objects.filter(tenant__name="vision").update(error="The queue was refused.")
    team = request_team({"name": "robots", "reason": "Arms."}, actor=world.actor("outsider"))
    assert read_inbox(world, "lead") == [
        f"The request for {GPUS} was refused",
        f"The request for {GPUS} was approved",
        f"The grant of {GPUS} could not be applied",
    ]
    assert read_inbox(world, "admin") == [
        "outsider asks for a new team, robots",
        "The quota of vision in h100 could not be applied",
    ]
    approve_team_request(team, {}, actor=world.actor("admin"))
    assert read_inbox(world, "outsider") == ["The request for a new team, robots, was approved"]


def test_an_owner_is_notified_of_what_others_and_the_scheduler_do_to_their_jobs(world):
    borrower = world.submit(name="borrower", workers=3, time_limit="1h")
    world.run_for(6, step=3)
    world.clock.advance(minutes=50)
    world.cycle()
    assert read_inbox(world, "member") == [f"borrower (job {borrower.pk}) is near its time limit"]

    world.submit("neighbour", name="private-name", workers=2)
    world.run_for(9, step=3)
    assert read_inbox(world, "member") == [f"borrower (job {borrower.pk}) was preempted"]
    assert "speech needed 16 GPUs" in Notification.objects.first().text

    own, running = world.submit(name="own"), world.submit(name="running", gpus=1)
    cancel_job(own, actor=world.actor("member"))
    world.run_for(6, step=3)
    cancel_job(running, actor=world.actor("lead"), reason="Wrong data.")
    world.run_for(6, step=3)
    reorder_job(borrower, {"tier": "experiment"}, actor=world.actor("lead"))
    assert read_inbox(world, "member") == [
        f"running (job {running.pk}) was cancelled",
        f"borrower (job {borrower.pk}) was moved in the queue",
    ]
    assert read_inbox(world, "lead") == read_inbox(world, "neighbour") == []


def test_a_jobs_failure_is_notified_after_its_last_retry_and_a_services_at_once(world):
    crashes = {"gpus": 1, "env": {"SIMULATED_RUNTIME": "1s", "SIMULATED_EXIT_CODE": "3"}}
    job, service = world.submit(name="job", retries=1, **crashes), world.submit("lead", kind="service", **crashes)
    world.run_for(12, step=3)
    assert read_inbox(world, "member") == []
    assert read_inbox(world, "lead") == [f"train (job {service.pk}) failed, and is being restarted"]
    world.run_for(25, step=5)
    assert read_inbox(world, "member") == [f"job (job {job.pk}) failed"]


def test_quota_changes_and_maintenance_are_notified(world):
    admin, vision = world.actor("admin"), world.tenant("vision")
    set_quota(vision, world.pool(), {"weight": 2}, actor=admin)
    shift_quota(vision, world.tenant("speech"), world.pool(), 2, "", actor=admin)
    assert read_inbox(world, "lead") == ["The quota of vision in h100 was lowered"]
    assert Notification.objects.first().text.startswith("Guaranteed GPUs: 8 → 6. Limit: 32 → 30. admin: “2 moved")

    start = world.clock.now + timedelta(days=3)
    values = {"cluster": "lab", "starts_at": start, "ends_at": start + timedelta(hours=2), "reason": "Power"}
    window = plan_maintenance(values, actor=admin)
    [planned] = read_inbox(world, "member")
    assert planned.startswith("Maintenance takes 32 GPUs of h100 from")
    assert (read_inbox(world, "neighbour"), read_inbox(world, "outsider")) == ([planned], [])
    world.clock.advance(days=2)
    assert read_inbox(world, "member") == [planned]
    end_maintenance(window, actor=admin)
    assert read_inbox(world, "member") == ["Maintenance of 32 GPUs of h100 was called off"]


def test_a_budget_is_notified_at_80_percent_and_when_spent_but_not_at_each_crossing(world):
    set_quota(world.tenant("vision"), world.pool(), {"budget_hours": 100}, actor=world.actor("admin"))
    read_inbox(world, "lead")

    def at(hours):
        ClusterStatus.objects.update(consumption=[[world.tenant("vision").pk, world.pool().pk, 0, hours]])
        world.clock.advance(hours=2)
        return read_inbox(world, "lead")

    low, spent = ["vision has used 80% of its budget in h100"], ["vision has spent its budget in h100"]
    assert [at(hours) for hours in (79, 80, 79, 81, 100, 99, 101, 10)] == [[], low, [], [], spent, [], [], []]
    world.clock.advance(days=1)
    assert (at(10), at(120), at(90)) == ([], spent, [])


def test_only_admins_are_notified_of_fleet_failures(world):
    first, *_, last = Node.objects.all()
    Node.objects.exclude(pk=last.pk).update(down_since=world.clock.now)
    assert read_inbox(world, "admin") == []
    world.clock.advance(minutes=2)
    ClusterStatus.objects.update(error="The API server answered 503.")
    change = request_layout([last], Layout.time_sliced(8, 2), actor=world.actor("admin"))
    fail_step(change.steps.get(), "It timed out.", world.clock.now)
    report_fault(first, "GPU-1", 79, world.clock.now)
    assert read_inbox(world, "admin") == [
        f"Layout change {change.pk} in lab failed",
        f"Node {first} was taken out of service",
        "3 nodes went down",
        "Cluster lab cannot be synced",
    ]
    assert read_inbox(world, "admin") == read_inbox(world, "lead") == []


def test_token_expiry_reminders_go_to_those_who_can_replace_the_token(world):
    lead, vision = world.actor("lead"), world.tenant("vision")
    create_token(vision, {"name": "ci", "expires_in": "90d"}, actor=lead)
    create_token(vision, {"name": "brief", "expires_in": "1h"}, actor=lead)
    create_token(world.user("member"), {"name": "laptop", "expires_in": "90d"}, actor=world.actor("member"))
    world.clock.advance(minutes=59)
    assert read_inbox(world, "lead") == []
    world.clock.advance(days=83)
    assert read_inbox(world, "lead") == ["Token ci expires in 6 d 23 h"]
    assert read_inbox(world, "member") == ["Token laptop expires in 6 d 23 h"]

    set_member(vision, {"username": "lead", "role": "member"}, actor=world.actor("admin"))
    assert not Notification.objects.visible_to(world.actor("lead")).exists()


def test_nobody_is_notified_about_a_team_that_they_have_left(world):
    before, after = world.submit(), world.submit()
    cancel_job(before, actor=world.actor("lead"))
    assert read_inbox(world, "member")
    remove_member(world.tenant("vision"), "member", actor=world.actor("lead"))
    Notification.objects.update(read_at=None)
    cancel_job(after, actor=world.actor("lead"))
    assert read_inbox(world, "member") == []
    assert Notification.objects.get().count == 1
