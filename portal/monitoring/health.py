"""The routes /healthz, /readyz and /metrics. None needs a sign-in, so only a scrape with a token is shown tenants."""

from collections.abc import Iterator

from django.contrib.auth.decorators import login_not_required
from django.db import DatabaseError, connection
from django.http import HttpRequest, HttpResponse
from django.urls import path
from django.utils import timezone
from django.views.decorators.http import require_safe
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from portal.monitoring.metrics import ClusterGauges, TenantSeries, WrongToken, authenticate_scraper
from portal.storage.versions import is_migrated
from scheduling.models import ClusterStatus, Job
from scheduling.queries.fleet.pool_load import list_pool_loads
from scheduling.reports.archive.selection import count_jobs_by_state

WITHOUT_TENANTS = b"# For the fairway_tenant_ series, send FAIRWAY_METRICS_TOKEN or an API token as a bearer token.\n"


@login_not_required
@require_safe
def healthz(request: HttpRequest) -> HttpResponse:
    """Answers the liveness probe.

    It does not query the database, since restarting the portal would not bring that back.
    """
    return _plain("ok")


@login_not_required
@require_safe
def readyz(request: HttpRequest) -> HttpResponse:
    """Answers the readiness probe, which passes if the database is reachable and migrated."""
    try:
        pending = not is_migrated(connection)
    except DatabaseError:
        return _plain("the database cannot be reached", status=503)
    return _plain("migrations are pending", status=503) if pending else _plain("ok")


@login_not_required
@require_safe
def metrics(request: HttpRequest) -> HttpResponse:
    try:
        actor = authenticate_scraper(request)
    except WrongToken:
        refusal = _plain("send FAIRWAY_METRICS_TOKEN, or an API token that is in force, as a bearer token", status=401)
        refusal["WWW-Authenticate"] = "Bearer"
        return refusal
    collectors = [FleetGauges(), ClusterGauges(), *([TenantSeries(actor)] if actor else [])]
    text = b"".join(map(generate_latest, collectors)) + (b"" if actor else WITHOUT_TENANTS)
    return HttpResponse(text, content_type=CONTENT_TYPE_PLAIN_0_0_4, headers={"Cache-Control": "no-store"})


class FleetGauges(Collector):
    """The gauges of pools, jobs and cycles. Each scrape reads the database, so that all web processes agree."""

    def collect(self) -> Iterator[GaugeMetricFamily]:
        gpus = GaugeMetricFamily("fairway_gpus", "GPUs found in the pool.", labels=["pool"])
        in_use = GaugeMetricFamily("fairway_gpus_in_use", "GPUs held by jobs.", labels=["pool"])
        for load in list_pool_loads():
            gpus.add_metric([load.pool.name], load.gpus)
            in_use.add_metric([load.pool.name], load.used)

        jobs = GaugeMetricFamily("fairway_jobs", "Jobs in each state.", labels=["state"])
        counts = count_jobs_by_state()
        for state in Job.State.values:
            jobs.add_metric([state], counts[state])

        age = GaugeMetricFamily(
            "fairway_last_cycle_age_seconds", "Time since a control cycle last reached the cluster.", labels=["cluster"]
        )
        for cluster, cycled_at in ClusterStatus.objects.values_list("cluster__name", "cycled_at"):
            if cycled_at:
                age.add_metric([cluster], (timezone.now() - cycled_at).total_seconds())
        yield from (gpus, in_use, jobs, age)


def _plain(text: str, status: int = 200) -> HttpResponse:
    return HttpResponse(f"{text}\n", content_type="text/plain", status=status)


urlpatterns = [
    path("healthz", healthz, name="healthz"),
    path("readyz", readyz, name="readyz"),
    path("metrics", metrics, name="metrics"),
]
