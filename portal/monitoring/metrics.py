"""The Prometheus series of clusters and tenants. None is read from past attempts, so a long history slows no scrape."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import accumulate

from django.conf import settings
from django.db.models import Count, Min, Q
from django.db.models.functions import Coalesce
from django.http import HttpRequest
from django.utils import timezone
from django.utils.crypto import constant_time_compare
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from scheduling.models import Attempt, ClusterStatus, Job, LayoutChange, Tally, TelemetryStatus
from scheduling.queries.fleet.gpu_use import list_team_uses
from scheduling.queries.queue.overdue import list_overdue_jobs
from scheduling.queries.quotas.quota_usage import list_quota_usage
from tenants.access import actor_for_token
from tenants.actor import Actor
from tenants.errors import TokenSuspended
from tenants.models import Cluster
from tenants.models.token import PREFIX

SCRAPER = Actor("metrics", is_admin=True)  # it is given to nothing but the collectors
TENANT = ["tenant", "pool"]


class WrongToken(Exception):
    pass


def authenticate_scraper(request: HttpRequest) -> Actor | None:
    """Returns the actor whose tenants a scrape may see: all for FAIRWAY_METRICS_TOKEN, or else an API token's own.

    A scrape with neither gets None, or is refused with `WrongToken` if FAIRWAY_METRICS_TOKEN is set.
    """
    scheme, _, secret = request.headers.get("Authorization", "").strip().partition(" ")
    own, secret = settings.FAIRWAY_METRICS_TOKEN, secret.strip()
    # Some scrapers send their ServiceAccount's token to every target.
    if not (own or secret.startswith(PREFIX)):
        return None
    if scheme.lower() != "bearer":
        raise WrongToken
    with suppress(TokenSuspended):
        if actor := SCRAPER if own and constant_time_compare(secret, own) else actor_for_token(secret):
            return actor
    raise WrongToken


class ClusterGauges(Collector):
    """The gauges of each cluster's health, which name no tenant."""

    def collect(self) -> Iterator[Metric]:
        def gauge(name: str, text: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"fairway_{name}", text, labels=["cluster"])

        took = gauge("cycle_duration_seconds", "How long the latest control cycle took.")
        failing = gauge("cycle_failing", "1 if the latest control cycle failed.")
        for name, cycle_s, error in ClusterStatus.objects.values_list("cluster__name", "cycle_s", "error"):
            failing.add_metric([name], bool(error))
            if cycle_s is not None:
                took.add_metric([name], cycle_s)
        up = gauge("telemetry_up", "1 if GPU metrics were read lately. Absent for a cluster without telemetry.")
        faulty = gauge("faulty_nodes", "Nodes that are out of service for a fatal XID.")
        stalled = gauge("failed_layout_changes", "Those that wait for an admin to retry or cancel them.")
        failed = Counter(LayoutChange.objects.filter(state=LayoutChange.State.FAILED).values_list("cluster", flat=True))
        statuses, now = TelemetryStatus.objects.only("error", "sampled_at").in_bulk(), timezone.now()
        for cluster in Cluster.objects.annotate(faulty=Count("nodes", Q(nodes__has_fault=True))):
            faulty.add_metric([cluster.name], cluster.faulty)
            stalled.add_metric([cluster.name], failed[cluster.pk])
            if cluster.has_telemetry:
                up.add_metric([cluster.name], cluster.pk in statuses and statuses[cluster.pk].is_fresh(now))
        yield from (took, failing, up, faulty, stalled)


class TenantSeries(Collector):
    """The series of the teams that an actor may see. Departments are left out, so that a sum counts nothing twice."""

    def __init__(self, actor: Actor) -> None:
        self.actor = actor

    def collect(self) -> Iterator[Metric]:
        now = timezone.now()
        yield from self._quotas(now)
        yield from self._use(now)
        yield from self._queues(now)
        yield from self._totals()

    def _quotas(self, now: datetime) -> Iterator[Metric]:
        usages = [usage for usage in list_quota_usage(self.actor, now) if usage.tenant.is_team]
        keys = [[usage.tenant.name, usage.pool.name] for usage in usages]
        yield _gauge("guaranteed_gpus", "With grants.", keys, [one.quota.guaranteed for one in usages])
        yield _gauge("limit_gpus", "Absent where there is none.", keys, [one.quota.limit for one in usages])
        yield _gauge("held_gpus", "Allocated to its jobs.", keys, [one.used for one in usages])
        yield _gauge("borrowed_gpus", "Held above its guarantee.", keys, [one.borrowed for one in usages])
        yield _gauge("waiting_gpus", "Wanted by its waiting jobs.", keys, [one.waiting for one in usages])
        yield _gauge(
            "sync_failed", "1 if the cluster refuses its quota.", keys, [one.sync == "failed" for one in usages]
        )
        overdue = Counter((each.job.tenant.name, each.pool) for each in list_overdue_jobs(self.actor, now))
        text = "Those that have waited inside its guarantee for over a grace period."
        yield _gauge("overdue_jobs", text, keys, [overdue[team, pool] for team, pool in keys])

    def _use(self, now: datetime) -> Iterator[Metric]:
        uses = [use for use in list_team_uses(self.actor, now, with_past=False) if use.tenant.is_team]
        keys = [[use.tenant.name, use.pool.name] for use in uses]
        yield _gauge("measured_gpus", "Held, and covered by telemetry.", keys, [use.measured for use in uses])
        yield _gauge("used_gpus", "The work that those do. Absent if unknown.", keys, [use.used for use in uses])
        yield _gauge("idle_gpus", "Held by jobs that use none of them.", keys, [use.idle for use in uses])

    def _queues(self, now: datetime) -> Iterator[Metric]:
        waiting = Job.objects.visible_to(self.actor).queued().order_by()
        since = Min(Coalesce("requeued_at", "released_at", "submitted_at"))
        rows = list(waiting.values_list("tenant__name", "pools__0").annotate(jobs=Count("pk"), since=since))
        keys = [[row[0], str(row[1])] for row in rows]
        ages = [max(0, (now - row[3]).total_seconds()) for row in rows]
        yield _gauge("waiting_jobs", "By their first pool.", keys, [row[2] for row in rows])
        yield _gauge("longest_wait_seconds", "Of the jobs that are waiting now.", keys, ages)

    def _totals(self) -> Iterator[Metric]:
        def counter(name: str, text: str, *labels: str) -> CounterMetricFamily:
            return CounterMetricFamily(f"fairway_tenant_{name}", text, labels=[*TENANT, *labels])

        waits = HistogramMetricFamily("fairway_tenant_wait_seconds", "From submission to first start.", labels=TENANT)
        preemptions = counter("preemptions", "Its attempts that were stopped for another job.", "reason")
        ended = counter("attempts_ended", "Its attempts that are over.", "outcome")
        lost = counter("lost_gpu_seconds", "Work lost to stops that were not the job's doing.")
        tallies = Tally.objects.visible_to(self.actor).filter(tenant__removed_at=None)
        for tally in tallies.select_related("tenant", "pool"):
            key = [tally.tenant.name, tally.pool.name]
            counts = accumulate(tally.waits.get(bound, 0) for bound in Tally.WAIT_BOUNDS)
            waits.add_metric(key, list(zip(Tally.WAIT_BOUNDS, counts, strict=True)), tally.waited_s)
            # Zeros are exported too, or Prometheus would miss the first increase of each counter.
            for reason in Attempt.PREEMPTION_REASONS:
                preemptions.add_metric([*key, reason], tally.preemptions.get(reason, 0))
            for outcome in Attempt.Outcome.values:
                ended.add_metric([*key, outcome], tally.outcomes.get(outcome, 0))
            lost.add_metric(key, tally.lost_gpu_s)
        yield from (waits, preemptions, ended, lost)


def _gauge(name: str, text: str, keys: list[list[str]], values: list[float | None]) -> Metric:
    family = GaugeMetricFamily(f"fairway_tenant_{name}", text, labels=TENANT)
    for key, value in zip(keys, values, strict=True):
        if value is not None:
            family.add_metric(key, value)
    return family
