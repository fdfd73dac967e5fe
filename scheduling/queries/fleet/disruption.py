"""The running jobs that a drain or a maintenance window would stop, and the work that each would lose."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from scheduling.models import Attempt, Job, Maintenance
from scheduling.queries.fleet.maintenance import list_window_extents
from scheduling.queries.jobs.preemptions import WorkAtRisk, list_work_at_risk
from tenants.actor import Actor
from tenants.models import Cluster


@dataclass(frozen=True)
class StoppedJob:
    """A running job that a drain or a maintenance window would stop."""

    job: Job
    gpus: float  # of its whole gang
    notice_at: datetime
    at_once: bool
    risk: WorkAtRisk | None  # its unsaved work now; None for a service, or a job that is still starting
    unsaved_gpu_hours: float  # when it gets notice

    @property
    def saves_on_notice(self) -> bool:
        return self.risk.saves_on_notice if self.risk else self.job.saves_on_notice

    @property
    def lost_gpu_hours(self) -> float:
        return 0 if self.saves_on_notice else self.unsaved_gpu_hours


@dataclass(frozen=True)
class Disruption:
    """All the jobs that a drain or a maintenance window would stop."""

    jobs: list[StoppedJob]  # the greatest loss first

    @property
    def at_once(self) -> int:
        return sum(stopped.at_once for stopped in self.jobs)

    @property
    def later(self) -> int:
        return len(self.jobs) - self.at_once

    @property
    def lost_gpu_hours(self) -> float:
        return sum(stopped.lost_gpu_hours for stopped in self.jobs)


def preview_drain(
    actor: Actor, cluster: Cluster, nodes: Collection[str], empty_by: datetime, now: datetime
) -> Disruption:
    """Returns the jobs that would be stopped to empty these nodes by `empty_by`.

    A job is left out if its time limit ends before its notice. Fairway stops none in a cluster that it only observes.
    """
    actor.require_admin()
    if not cluster.is_managed:
        return Disruption([])
    names, live = set(nodes), Attempt.objects.live().filter(pool__cluster=cluster, outcome="")
    here = [pk for pk, used in live.values_list("pk", "nodes") if not names.isdisjoint(used)]
    attempts = list(live.select_related("job__tenant", "job__tier").in_bulk(here).values())
    found = []
    for attempt, risk in zip(attempts, list_work_at_risk(attempts, now), strict=True):
        job = attempt.job
        notice_at = max(now, empty_by - timedelta(seconds=job.tier.grace_s))
        if job.time_limit_s and (attempt.running_at or now) + timedelta(seconds=job.time_limit_s) <= notice_at:
            continue
        # A job that checkpoints regularly will then have about as much unsaved work as now.
        saves_regularly = (
            job.kind == Job.Kind.SERVICE or (job.checkpoint or {}).get("every_s") or (risk and risk.saved_at)
        )
        more = 0 if saves_regularly else attempt.charged_gpus * ((notice_at - now) / timedelta(hours=1))
        unsaved = (risk.gpu_hours if risk else 0) + more
        found.append(StoppedJob(job, attempt.charged_gpus, notice_at, notice_at == now, risk, unsaved))
    return Disruption(sorted(found, key=lambda each: (-each.lost_gpu_hours, -each.gpus, each.job.pk)))


def preview_maintenance(actor: Actor, window: Maintenance, now: datetime) -> Disruption:
    """Returns the jobs that the window would stop. The window need not be saved."""
    [extent] = list_window_extents([window], now)
    return preview_drain(actor, window.cluster, extent.nodes, window.starts_at, now)
