"""The archive and the retention setting, on a generated year of jobs."""

import gc
from collections import Counter
from datetime import timedelta
from itertools import islice

import polars as pl
import pytest
from django.db import connection
from django.test import Client

from scheduling.actions.jobs import archive
from scheduling.actions.jobs.sweeps import rerun_sweep
from scheduling.control.telemetry.sampling import sample_cluster
from scheduling.models import ArchiveVolume, Attempt, CauseSpan, Job, JobEvent, Sweep
from scheduling.models.history import SHAPE, shape_key
from scheduling.queries.quotas.burn_down import list_burn_downs
from scheduling.queries.replays.trace_export import export_trace
from scheduling.reports.archive import selection
from scheduling.reports.consumption import measure_consumption
from scheduling.reports.scope import read_scope
from scheduling.reports.usage import measure_usage
from scheduling.reports.waits import measure_waits
from scheduling.tasks import tend_history
from tenants.actions.tenants import set_quota
from tenants.actor import SCHEDULER
from tenants.errors import Forbidden
from tenants.models import AuditEntry, GuaranteeChange, PastQuota, Pool, RateChange
from tests.benchmarks.scale.past import write_past
from tests.support.report_oracles import RecordedCauses, add_up_usage
from tests.support.usage_records import TWO_POOLS, assert_same, flatten_report
from tests.support.world import World

JOBS = 400
REPORTS = (
    *("usage/?period=366d", "usage/?period=200d&tenant=vision&size=small&time_zone=Asia/Kolkata", "usage/?stop=any"),
    *("waits/?period=366d", "waits/?period=200d&pool=a100&cause=capacity", "fairness/report/?period=366d"),
    *("usage/jobs/?period=366d&page=2", "waits/jobs/?period=366d&kind=resume"),
)


@pytest.fixture
def past_year(db, clock, monkeypatch):
    """A portal with a year of jobs, none archived yet, as after an upgrade. One job runs, and one waits."""
    monkeypatch.setattr(archive, "JOBS_PER_VOLUME", 150)
    world = World(clock, TWO_POOLS | {"pools": [pool | {"rate": 2.5} for pool in TWO_POOLS["pools"]]})
    budget = {"guaranteed": 4, "limit": 32, "budget_percent": 90, "budget_window": "90d"}
    set_quota(world.tenant("vision"), world.pool(), budget, actor=SCHEDULER)
    for changes in (GuaranteeChange, RateChange):
        changes.objects.update(at=clock.now - timedelta(days=300))
    PastQuota.objects.update(until=clock.now - timedelta(days=300))
    connection.check_constraints()  # PostgreSQL alters no table with checks pending
    write_past(JOBS, 30, {world.tenant("vision"): 2, world.tenant("speech"): 1}, clock.now)
    world.cycle()
    world.submit(gpus=8, workers=4, env={"SIMULATED_RUNTIME": "30d"})
    world.submit(gpus=8)
    world.run_for(600, step=200)
    sample_cluster(world.pool().cluster)
    return world


def figures(world):
    """Returns every figure that derives from old attempts, by its path in the answers."""
    api, now = Client(headers={"Authorization": f"Bearer {world.token('admin')}"}), world.clock.now
    answers = {report: api.get(f"/api/v1/{report}") for report in REPORTS}
    assert {answer.status_code for answer in answers.values()} == {200}
    [budget] = list_burn_downs(SCHEDULER, world.tenant("vision"), now)
    found = {report: answer.json() for report, answer in answers.items()} | {
        "fair share and budgets": {
            key: vars(used) for key, used in measure_consumption(Pool.objects.all(), now).items()
        },
        "burn-down": [balance.left_hours for balance in budget.past],
        "metrics": sorted(api.get("/metrics").text.splitlines()),
    }
    return dict(flatten_report(found))


def archive_all():
    while archive.archive_jobs(actor=SCHEDULER):
        pass


def test_no_figure_depends_on_how_many_rows_polars_works_on_at_once(past_year):
    before = figures(past_year)
    with pl.Config(streaming_chunk_size=11):
        assert_same(figures(past_year), before)


def test_no_figure_changes_as_jobs_are_archived_and_then_deleted(past_year, settings, monkeypatch):
    before, audited = figures(past_year), AuditEntry.objects.filter(action="job.submit").count()
    assert archive.archive_jobs(actor=SCHEDULER) == 150
    assert_same(figures(past_year), before)

    monkeypatch.setattr(archive, "JOBS_PER_VOLUME", 170)  # so that the first volume is added to
    monkeypatch.setattr(archive, "JOBS_PER_REMOVAL", 70)
    settings.FAIRWAY_HISTORY_DAYS = 3
    tend_history()

    oldest = past_year.clock.now - timedelta(days=3)
    assert ArchiveVolume.objects.count() == 3
    assert 2 < Job.objects.count() < JOBS / 10
    assert not Job.objects.filter(finished_at__lt=oldest).exists()
    assert not CauseSpan.objects.filter(until__lt=oldest).exists()
    assert not Sweep.objects.exists()
    assert set(JobEvent.objects.values_list("job", flat=True)) == set(Job.objects.values_list("pk", flat=True))
    assert AuditEntry.objects.filter(action="job.submit").count() == audited
    removals = AuditEntry.objects.filter(action="history.remove").values_list("target", flat=True)
    assert sum(int(target.split()[0]) for target in removals) == JOBS + 2 - Job.objects.count()
    assert_same(figures(past_year), before)


def test_the_archive_agrees_with_adding_up_the_rows_one_by_one(past_year):
    archive_all()
    scope = read_scope({"period": "330d"}, SCHEDULER, past_year.clock.now)
    used = add_up_usage(scope.period)
    total = measure_usage(scope).total
    assert all(used.values())
    assert {name: getattr(total, name) for name in used} == pytest.approx(used)

    shapes = {pk: shape_key(shape) for pk, *shape in Job.objects.values_list("pk", *SHAPE)}
    recorded, waits, hours = RecordedCauses(scope.now), measure_waits(scope), Counter()
    for wait in waits.each:
        hours.update(recorded.split(shapes[wait.job_id], max(wait.since, scope.period.start), wait.until))
    assert len(hours) == 4
    assert waits.causes == pytest.approx({cause: hours[cause] for cause in waits.causes})


def test_the_fairness_report_links_to_no_deleted_job(past_year, settings, client):
    settings.FAIRWAY_HISTORY_DAYS = 3
    tend_history()
    client.force_login(past_year.user("admin"))

    page = client.get("/admin/fairness/?period=366d")

    worst = {each.worst_job for each in page.context["report"].resources_per_gpu}
    kept = worst & set(Job.objects.values_list("pk", flat=True))
    assert worst - kept
    assert {job for job in worst if f'href="/jobs/{job}/"' in page.text} == kept


def test_by_default_every_job_is_kept(past_year):
    tend_history()
    assert Job.objects.count() == JOBS + 2
    assert set(Job.objects.filter(archived_at=None)) == set(Job.objects.unfinished())


def test_a_lead_reads_only_their_own_team_from_the_archive(past_year):
    archive_all()
    scope = read_scope({"period": "366d"}, past_year.actor("lead"), past_year.clock.now)
    own = set(past_year.tenant("vision").jobs.values_list("pk", flat=True))
    assert {wait.job_id for wait in measure_waits(scope).each} == own
    assert {job.job_id for job in measure_usage(scope).jobs} == set(
        Attempt.objects.filter(job__in=own).values_list("job", flat=True)
    )
    with pytest.raises(Forbidden):
        archive.remove_old_jobs(timedelta(days=1), actor=past_year.actor("lead"))


def test_a_job_that_is_archived_while_a_report_is_read_counts_once(past_year, monkeypatch):
    scope, extract_runs = read_scope({"period": "366d"}, SCHEDULER, past_year.clock.now), selection.extract_runs
    before = measure_usage(scope).total

    def read_and_then_archive(*arguments):
        runs = extract_runs(*arguments)
        archive_all()
        return runs

    monkeypatch.setattr(selection, "extract_runs", read_and_then_archive)
    assert vars(measure_usage(scope).total) == pytest.approx(vars(before))


def test_a_wait_that_is_archived_while_a_report_is_read_counts_once_with_its_causes(past_year, monkeypatch):
    scope, extract_waits = read_scope({"period": "366d"}, SCHEDULER, past_year.clock.now), selection.extract_waits
    before = list(measure_waits(scope).each)

    def read_and_then_archive_some(*arguments):
        waits = extract_waits(*arguments)
        assert archive.archive_jobs(actor=SCHEDULER) == 150
        return waits

    monkeypatch.setattr(selection, "extract_waits", read_and_then_archive_some)
    assert list(measure_waits(scope).each) == before


def test_of_two_workers_that_archive_the_same_jobs_one_writes_nothing(past_year, monkeypatch):
    encode_table = archive.encode_table

    def let_the_other_go_first(*arguments):
        monkeypatch.setattr(archive, "encode_table", encode_table)
        assert archive.archive_jobs(actor=SCHEDULER) == 150
        return encode_table(*arguments)

    monkeypatch.setattr(archive, "encode_table", let_the_other_go_first)
    assert archive.archive_jobs(actor=SCHEDULER) == 0
    assert [sum(volume.states.values()) for volume in ArchiveVolume.objects.all()] == [150]


def test_a_sweep_keeps_its_old_jobs_while_a_rerun_goes_on(past_year, settings):
    sweep, settings.FAIRWAY_HISTORY_DAYS = Sweep.objects.get(), 3
    reruns = rerun_sweep(sweep, {"which": "unsuccessful"}, actor=SCHEDULER)
    tend_history()
    assert reruns
    assert sweep.jobs.count() == len(sweep.variants) + reruns
    assert Job.objects.count() < JOBS / 2


def test_a_job_is_kept_until_the_metrics_have_counted_it(world, settings):
    settings.FAIRWAY_HISTORY_DAYS, job = 1, world.submit(env={"SIMULATED_RUNTIME": "1m"})
    world.run_for(40, step=10)
    sample_cluster(job.cluster)
    world.run_for(120, step=30)
    world.clock.advance(days=2)
    tend_history()
    assert Job.objects.get().state == "succeeded"

    sample_cluster(job.cluster)
    tend_history()
    assert not Job.objects.exists()
    metrics = Client().get("/metrics", headers={"Authorization": f"Bearer {world.token('admin')}"}).text
    assert 'fairway_tenant_attempts_ended_total{outcome="succeeded",pool="h100",tenant="vision"} 1.0' in metrics


def test_pages_and_traces_allow_for_deleted_jobs(past_year, settings, visit):
    settings.FAIRWAY_HISTORY_DAYS = 30
    tend_history()
    admin = visit("admin")
    for report in ("usage", "waits"):
        assert "Deleted for its age" in admin.open(f"/{report}/jobs/?period=366d").text
    assert "still count in the report" in admin.open("/admin/fairness/stops/").part("removed")
    trace = export_trace(past_year.pool().cluster, 365, actor=SCHEDULER).trace
    assert timedelta(days=29) < timedelta(seconds=max(job.submit_s for job in trace.jobs)) < timedelta(days=40)


def test_a_report_frees_its_tables_without_waiting_for_the_garbage_collector(past_year, visit):
    def tables():
        return sum(type(thing) is pl.DataFrame for thing in gc.get_objects())

    admin, token = visit("admin").client, {"Authorization": f"Bearer {past_year.token('admin')}"}
    paths = ("/usage/", "/usage/jobs/", "/waits/", "/waits/jobs/", "/admin/fairness/", "/waits/?tenant=vision")
    gc.collect()
    gc.disable()
    try:
        before = tables()
        for path in (*paths, "/api/v1/usage/", "/api/v1/waits/", "/api/v1/fairness/report/"):
            assert admin.get(path, headers=token).status_code == 200
            assert tables() == before, path
        for path in ("/usage/export/", "/waits/export/", "/api/v1/usage/export/"):
            download = admin.get(path, headers=token)
            assert len(list(islice(download, 3))) == 3
            assert tables() > before, path
            download._iterator.close()  # as a server does when its client has left
            assert tables() == before, path
    finally:
        gc.enable()
