"""One demo is built for the whole module, and each test's changes to it are undone."""

import stat
from collections import Counter
from datetime import timedelta
from itertools import pairwise
from random import Random

import pytest
from django.conf import settings
from django.contrib.auth import authenticate
from django.db import transaction
from django.utils import timezone

from portal.celery import app
from portal.demo.arrivals import BEAT_S, BEAT_SCHEDULE, MAX_WAITING, submit_arrivals
from portal.demo.build import FILE_NAME, prepare
from portal.demo.scenario import EFA, H100, IDLE_FOR_S, TEAMS
from scheduling.control.telemetry.sampling import sample_cluster
from scheduling.models import Attempt, Job, JobEvent, Node
from scheduling.queries.fleet.gpu_use import list_idle_warnings, list_job_uses, list_team_uses
from scheduling.queries.fleet.pool_load import list_pool_loads
from scheduling.queries.fleet.recommendations import list_all_recommendations
from scheduling.queries.jobs.roles import summarize_roles
from scheduling.queries.queue.reasons import explain_waiting
from scheduling.queries.quotas.quota_usage import list_quota_usage
from scheduling.reports.scope import read_scope
from scheduling.reports.usage import measure_usage
from scheduling.reports.waits import measure_waits
from tenants.actions.quotas.requests import approve_request, request_quota
from tenants.actions.tenants import remove_quota
from tenants.formats.units import parse_duration
from tenants.models import AuditEntry, Cluster, Grant, Quota, QuotaRequest
from tests.support.world import World

LONG = {"SIMULATED_RUNTIME": "1d"}


@pytest.fixture(scope="module")
def built(django_db_setup, django_db_blocker):
    with django_db_blocker.unblock(), transaction.atomic():
        yield prepare(), timezone.now()
        transaction.set_rollback(True)


class Visit(World):
    def __init__(self, clock, sign_ins):
        self.clock, self.sign_ins = clock, sign_ins

    def sees_running(self, jobs):
        """Within about half an hour, which leaves the engine free to choose how."""
        for step in (2, 2, 10, 10, 30, 30, 300, 10, 10, 600, 10, 10, 900, 10, 10):
            self.run_for(step, step=step)
            if not Job.objects.filter(pk__in=[job.pk for job in jobs]).exclude(state="running").exists():
                return True
        return False


@pytest.fixture
def visit(built, db, clock):
    sign_ins, clock.now = built
    return Visit(clock, sign_ins)


def test_each_printed_password_signs_in(visit):
    assert [sign_in.username for sign_in in visit.sign_ins] == ["admin", "lead", "member", "viewer", "neighbour"]
    users = [authenticate(username=sign_in.username, password=sign_in.password) for sign_in in visit.sign_ins]
    assert [user.is_superuser for user in users] == [True, False, False, False, False]
    assert stat.S_IMODE((settings.DATA_DIR / FILE_NAME).stat().st_mode) == 0o600


def test_a_later_start_changes_nothing(visit):
    before = Job.objects.count(), AuditEntry.objects.count()
    assert prepare() == visit.sign_ins
    assert (Job.objects.count(), AuditEntry.objects.count()) == before


def test_lost_passwords_are_issued_again(visit, settings, tmp_path):
    settings.DATA_DIR = tmp_path
    admin, *_ = prepare()
    assert admin.password != visit.sign_ins[0].password
    assert authenticate(username="admin", password=admin.password).is_superuser


def test_the_history_has_high_usage_borrowing_and_reclaims(visit):
    scope = read_scope({"period": "14d"}, visit.actor("admin"), visit.clock.now)
    usage, gpus = measure_usage(scope), sum(load.gpus for load in list_pool_loads())
    assert 0.6 < usage.total.held / gpus / ((scope.period.end - scope.period.start) / timedelta(hours=1)) < 1
    assert 0 < usage.total.borrowed < usage.total.guaranteed
    assert Attempt.objects.filter(reason="reclaim", stopped_for__isnull=False).exists()
    assert Attempt.objects.exclude(resumed_from=None).exists()
    assert Job.objects.filter(state="waiting").exists()
    waited = measure_waits(scope)
    assert min(waited.causes["quota"], waited.causes["capacity"]) > 0.01 * waited.hours > waited.causes["unrecorded"]


def test_the_sampler_continues_from_the_simulated_gpu_use(visit):
    sample_cluster(Cluster.objects.get(name="demo"))

    admin, now = visit.actor("admin"), visit.clock.now
    assert {use.attempt.tenant.name for use in list_job_uses(admin, now) if use.state == "idle"} == set(IDLE_FOR_S)
    [warned] = list_idle_warnings(visit.actor("member"), now)
    assert (warned.history[0][1] > 0.5, warned.history[-1][1]) == (True, 0)
    week = {use.tenant.name: use.mean_busy for use in list_team_uses(admin, now) if use.mean_busy is not None}
    assert week["climate"] < 0.5 < week["language"]


def test_no_node_was_ever_over_capacity(visit):
    changes = []
    for attempt in Attempt.objects.filter(pool__name__in=TEAMS):
        each = attempt.gpus // len(attempt.nodes)
        for node in attempt.nodes:
            changes += [(attempt.started_at, each, node), (attempt.ended_at or timezone.now(), -each, node)]
    free = dict(Node.objects.filter(cluster__name="demo").values_list("name", "gpus"))
    for _, gpus, node in sorted(changes):
        free[node] -= gpus
        assert free[node] >= 0


def test_nothing_is_dated_in_the_future_and_the_audit_log_is_in_order(visit):
    assert not JobEvent.objects.filter(at__gt=visit.clock.now).exists()
    assert all(later >= earlier for later, earlier in pairwise(AuditEntry.objects.values_list("at", flat=True)))


def test_a_past_job_has_the_same_records_as_a_live_one(visit):
    live = visit.submit(gpus=1, pool="h100", env={"SIMULATED_RUNTIME": "5s"})
    visit.run_for(20, step=4)
    past = Job.objects.filter(state="succeeded", submitted_by="member", interruptions=0).exclude(events__action="hold")
    assert past.last() != live
    assert list(past.last().events.values_list("actor", "action", "text")) == list(
        live.events.exclude(action="hold").values_list("actor", "action", "text")
    )


def test_running_jobs_carry_on_and_finish_with_their_work_done(visit):
    running = list(Attempt.objects.live().filter(number=1).values_list("pk", flat=True))
    visit.run_for(2)
    assert set(Attempt.objects.filter(pk__in=running).values_list("outcome", flat=True)) <= {
        "",
        "preempted",
        "succeeded",
    }
    assert Attempt.objects.live().filter(pk__in=running).count() > len(running) / 2
    visit.run_for(6 * 3600, step=2 * 3600)
    finished = Attempt.objects.filter(pk__in=running, outcome="succeeded").exclude(ended_at=None)
    assert finished
    for attempt in finished:
        runtime_s = parse_duration(attempt.job.env["SIMULATED_RUNTIME"])
        assert attempt.held_seconds(visit.clock.now) == pytest.approx(runtime_s, abs=1)


def test_a_visitor_finds_an_estimated_start_a_budget_partly_spent_and_a_layout_recommended(visit):
    visit.cycle()
    waits = explain_waiting(Job.objects.filter(state="waiting"))
    assert any(wait.estimated_start and wait.code != "held" for wait in waits.values())
    vision, _ = list_quota_usage(visit.actor("member"), visit.clock.now)
    assert 0 < vision.consumption.spent_hours < vision.budget_hours

    sliced = Attempt.objects.filter(pool__name="sliced")
    assert set(sliced.values_list("device", flat=True)) == {"1g.5gb", "2g.10gb", "shared-4"}
    [advice] = list_all_recommendations(visit.clock.now)
    assert ([job.name for job in advice.first_to_start], advice.in_the_way) == (["rerank", "rerank-canary"], [])
    assert visit.sees_running([visit.submit("member", gpus=1, env=LONG, mig="1g.5gb")])


def test_each_pool_has_room_to_approve_every_request_and_one_more(visit):
    assert set(QuotaRequest.objects.values_list("state", flat=True)) == {"approved", "reduced", "refused", "pending"}
    for pool in TEAMS:
        values = {"pool": pool, "guaranteed": 16, "reason": "More."}
        request_quota(visit.tenant("vision"), values, actor=visit.actor("lead"))
    for request in QuotaRequest.objects.filter(state="pending"):
        approve_request(request, {}, actor=visit.actor("admin"))
    assert not QuotaRequest.objects.filter(state="pending").exists()


def test_a_visitor_can_borrow_as_member_and_reclaim_as_neighbour(visit):
    free = next(load.free for load in list_pool_loads() if load.pool.name == H100)
    assert free >= 8
    assert visit.sees_running([visit.submit("member", gpus=1, env=LONG) for _ in range(min(free, 64))])

    [speech] = list_quota_usage(visit.actor("neighbour"), visit.clock.now)
    assert speech.idle_guarantee >= 64
    owners = [visit.submit("neighbour", gpus=8, env=LONG) for _ in range(8)]
    assert visit.sees_running(owners)
    assert Attempt.objects.filter(stopped_for__in=owners, reason="reclaim").exists()


def test_the_dra_cluster_has_jobs_with_and_without_a_locality_guarantee(visit):
    visit.cycle()
    got = {a.job.name: [each["by"] for each in a.locality] for a in Attempt.objects.filter(pool__name="h200")}
    assert got == {"tensor-parallel": [["nvswitch"], ["label"]], "prefill": [["dra"]], "decode": [[]]}


def test_a_job_with_roles_runs_with_its_pools_adapters_and_another_with_no_gpus(visit):
    rl, tokenize = (Job.objects.get(name=name) for name in ("rl", "tokenize"))
    visit.run_for(3)

    assert [(job.attempts.get().gpus, bool(job.attempts.get().running_at)) for job in (rl, tokenize)] == [
        (48, True),
        (0, True),
    ]
    assert [role.others.get(EFA) for role in summarize_roles(rl, rl.attempts.get())] == ["8", "1", None]


def test_the_arrivals_task_submits_jobs_but_no_backlog_after_a_long_stop(visit):
    visit.clock.advance(days=30)
    visit.cycle(2)
    before = Job.objects.count()
    [entry] = BEAT_SCHEDULE.values()
    app.tasks[entry["task"]]()
    sweeps = Job.objects.filter(name__startswith="sweep", submitted_at=visit.clock.now).count()
    assert 1 <= Job.objects.count() - before - sweeps <= 2


def test_the_queue_stops_growing_when_nothing_is_scheduled(visit):
    chance = Random(0)
    for _ in range(80):
        visit.clock.advance(seconds=BEAT_S)
        submit_arrivals(chance)
    waiting = Counter(Job.objects.filter(state="waiting").values_list("tenant__name", flat=True))
    assert len(waiting) == 8
    assert min(waiting.values()) >= MAX_WAITING
    before = Job.objects.count()
    submit_arrivals(chance)
    assert Job.objects.count() == before


def test_arrivals_skip_teams_whose_quota_was_removed(visit):
    Grant.objects.all().delete()
    for quota in Quota.objects.exclude(tenant__name="vision"):
        remove_quota(quota.tenant, quota.pool, actor=visit.actor("admin"))
    chance, newest = Random(0), Job.objects.first().pk
    for _ in range(20):
        submit_arrivals(chance)
    assert {job.tenant.name for job in Job.objects.filter(pk__gt=newest)} == {"vision"}
