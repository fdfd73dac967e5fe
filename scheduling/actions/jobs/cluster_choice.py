"""Chooses the cluster of a job that names no pool, by asking the engine in each where it would start soonest."""

import time
from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache, cached_property
from math import inf

from scheduling.actions.jobs.preflight import ANSWER_TIMEOUT_S, list_responsive_clusters, request_preflight
from scheduling.engine import types
from scheduling.engine.cycle import plan
from scheduling.engine.decisions import Claim, Start
from scheduling.engine.explain.estimates import estimate_starts
from scheduling.engine.state.snapshot import Snapshot
from scheduling.models import Job
from scheduling.snapshot.jobs import to_engine_job
from scheduling.snapshot.load import load_snapshot
from scheduling.snapshot.preflight import PASSED, PreflightResult
from scheduling.snapshot.roles import RolePlanner, get_role_planner
from tenants.models import Cluster

# These keep a submission quick. A job that they send to the wrong cluster is transferred once another has room.
MAX_QUEUE_LOADED = 1000  # the oldest waiting jobs of each cluster
MAX_QUEUE_ESTIMATED = 100  # behind more jobs than this, only the length of the queue counts
ESTIMATE_CPU_S = 0.1  # for each cluster

Wait = tuple[float, float]  # a job's estimated start, or inf, and the GPUs ahead of it for each GPU of its pools


class ClusterForecast:
    """One cluster's snapshot, on which jobs that are not in its queue are tried. Jobs go by the caller's own keys."""

    def __init__(self, cluster: Cluster, now: datetime) -> None:
        self.cluster, self.now = cluster, now
        self._offered: dict[int, tuple[Job, PreflightResult]] = {}
        self._has_room = True  # until a plan admits none of the offered jobs

    def offer(self, key: int, job: Job, findings: PreflightResult) -> None:
        """Adds a job, which has this cluster's pools, to those that are tried."""
        self._offered[key], self._has_room = (job, findings), True

    def withdraw(self, keys: Sequence[int]) -> None:
        for key in keys:
            self._offered.pop(key, None)

    def admit(self, *, may_borrow: bool) -> list[int]:
        """Returns the offered jobs that the next cycle would admit, and leaves them queued in the snapshot."""
        if not (self._offered and self._has_room):
            return []
        snapshot, now, admitted = self._snapshot, self.now.timestamp(), []
        jobs = self._engine_jobs()
        keys = {job.id: key for key, job in jobs.items()}
        with snapshot.trial():
            for job in jobs.values():
                snapshot.enqueue(job)
            for decision in plan(snapshot, now).decisions:
                if isinstance(decision, Start | Claim) and decision.job in keys:
                    key = keys.pop(decision.job)
                    if may_borrow or snapshot.ledger.within_guarantee(jobs[key], decision.pool):
                        admitted.append(key)
                snapshot.apply(decision, now)
        self._has_room = len(keys) < len(jobs)
        for key in admitted:
            snapshot.enqueue(jobs[key])
        return admitted

    def rank_waits(self) -> dict[int, deque[Wait]]:
        """Returns the waits of the offered jobs. Those of one shape share a list: of the first to come, and so on."""
        if not self._offered:
            return {}
        snapshot, jobs, estimates = self._snapshot, self._engine_jobs(), {}
        backlogs = {pools: self._backlog(pools) for pools in {job.pools for job in jobs.values()}}
        if len(snapshot.waiting) <= MAX_QUEUE_ESTIMATED:
            ids, deadline = {job.id for job in jobs.values()}, time.thread_time() + ESTIMATE_CPU_S
            with snapshot.trial():
                for job in jobs.values():
                    snapshot.enqueue(job)
                estimates = estimate_starts(snapshot, ids, self.now.timestamp(), lambda: time.thread_time() < deadline)
        by_shape: dict[Hashable, deque[Wait]] = {}
        waits = {}
        for key, job in jobs.items():
            waits[key] = by_shape.setdefault((job.tenant, job.tier, job.shape), deque())
            waiting, gpus = backlogs[job.pools]
            backlog = (waiting + len(waits[key]) * job.total_gpus) / gpus if gpus else inf
            waits[key].append((estimates[job.id].start if job.id in estimates else inf, backlog))
        return waits

    @cached_property
    def _snapshot(self) -> Snapshot:
        oldest = self.cluster.jobs.queued().order_by("pk").values_list("pk", flat=True)[:MAX_QUEUE_LOADED]
        return load_snapshot(self.cluster, self.now, waiting=set(oldest))

    @cached_property
    def _planner(self) -> RolePlanner:
        return get_role_planner(self.cluster)

    def _engine_jobs(self) -> dict[int, types.Job]:
        snapshot = self._snapshot
        last_id = max((*snapshot.waiting, *snapshot.runs, *snapshot.holds), default=0)
        return {
            key: replace(to_engine_job(job, within=snapshot, planner=self._planner, findings=findings), id=unused_id)
            for unused_id, (key, (job, findings)) in enumerate(self._offered.items(), start=last_id + 1)
        }

    def _backlog(self, pools: tuple[str, ...]) -> tuple[int, int]:
        """Returns the GPUs that wait for these pools, and the GPUs that they have."""
        waiting = sum(job.total_gpus for job in self._snapshot.waiting.values() if not set(pools).isdisjoint(job.pools))
        return waiting, sum(self._snapshot.pool_states[pool].total.gpus for pool in pools)


def choose_clusters(options: Sequence[Sequence[Job]], now: datetime) -> list[Job]:
    """Returns one of each job's drafts, which differ in their clusters and begin with the team's usual one.

    It is the draft that starts now inside the guarantee, or else that starts now by borrowing, or else that is
    expected to start first. Jobs that are submitted together count against each other.
    """
    undecided = {key: drafts for key, drafts in enumerate(options) if len(drafts) > 1}
    forecasts = _offer_to_clusters(undecided, now) if undecided else []
    chosen = admit_anywhere(forecasts)
    waits = {forecast: forecast.rank_waits() for forecast in forecasts}
    for key in undecided:
        if ranks := {forecast: wait[key][0] for forecast, wait in waits.items() if key in wait}:
            chosen[key] = min(ranks, key=ranks.__getitem__)
            waits[chosen[key]][key].popleft()
    return [
        next(draft for draft in drafts if key not in chosen or draft.cluster_id == chosen[key].cluster.pk)
        for key, drafts in enumerate(options)
    ]


def admit_anywhere(forecasts: Sequence[ClusterForecast]) -> dict[int, ClusterForecast]:
    """Returns, by job, the first cluster that admits it inside its guarantee, or else the first that lets it borrow.

    Those jobs are withdrawn from all the clusters.
    """
    chosen: dict[int, ClusterForecast] = {}
    for may_borrow in (False, True):
        for forecast in forecasts:
            keys = forecast.admit(may_borrow=may_borrow)
            chosen |= dict.fromkeys(keys, forecast)
            for each in forecasts:
                each.withdraw(keys)
    return chosen


def _offer_to_clusters(options: Mapping[int, Sequence[Job]], now: datetime) -> list[ClusterForecast]:
    """Offers each draft to its cluster, if that is in service and has the objects that the job's pods refer to.

    Only the team's usual cluster is trusted to have them when it does not answer in time.
    """
    responsive, deadline = set(list_responsive_clusters(now)), time.monotonic() + ANSWER_TIMEOUT_S
    forecasts: dict[int, ClusterForecast] = {}
    samples = {(job.cluster_id, job.preflight): job for drafts in options.values() for job in drafts}

    @cache
    def ask(cluster_id: int, preflight: str) -> PreflightResult | None:
        if not preflight:
            return PASSED
        return request_preflight(samples[cluster_id, preflight]) if time.monotonic() < deadline else None

    for key, (usual, *others) in options.items():
        for job in (usual, *filter(can_leave_usual_cluster, others)):
            findings = ask(job.cluster_id, job.preflight) if job.cluster_id in responsive else None
            if job is usual and job.cluster_id in responsive:
                findings = findings or PASSED
            if findings and findings.allows_start_in(job.pools):
                forecasts.setdefault(job.cluster_id, ClusterForecast(job.cluster, now)).offer(key, job, findings)
    return list(forecasts.values())


def can_leave_usual_cluster(job: Job) -> bool:
    """Returns False if the job needs something that no preflight can tell another cluster has.

    That is a pull secret, the files at a host path, or those in a claim that comes with it, which would be made empty.
    """
    pods = [role.template["spec"] for role in job.pod_sets()]
    return not (
        any(pod.get("imagePullSecrets") for pod in pods)
        or any("hostPath" in volume for pod in pods for volume in pod.get("volumes", ()))
        or any(companion["kind"] == "PersistentVolumeClaim" for companion in job.companions)
    )
