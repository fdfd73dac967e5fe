"""One control cycle of one cluster: observe it, load a snapshot, plan, apply the plan, and reconcile the cluster.

The planning step is the engine's own cycle, in `scheduling/engine/cycle.py`.
"""

import logging
import time
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from uuid import UUID

from django.utils import timezone

from scheduling.actions.jobs.slices import fail_if_profile_forbidden, list_jobs_with_forbidden_profile
from scheduling.clusters.base import Backend, ClusterUnavailable, Observation, Phase, WatchingBackend
from scheduling.clusters.fence import fenced
from scheduling.control.apply import apply_plan, plan_around_refusals
from scheduling.control.autoscaling.scale_ups import ScaleUpController
from scheduling.control.backends import get_backend, get_preflight_client
from scheduling.control.deferred_errors import DeferredErrors
from scheduling.control.fleet.cordons import drain_nodes, reconcile_cordons
from scheduling.control.fleet.inventory import record_nodes
from scheduling.control.fleet.release import hand_back, pin_replacements, remove_ended_runs
from scheduling.control.jobs.adoption import reconcile_kubectl_jobs, record_kubectl_jobs
from scheduling.control.jobs.deadlines import end_jobs_of_removed_teams, enforce_deadlines
from scheduling.control.jobs.guarantee_waits import track_guarantee_waits
from scheduling.control.jobs.services import reconcile_services_and_budgets
from scheduling.control.jobs.spread_offers import record_spread_offers
from scheduling.control.jobs.sweeps import advance_sweeps
from scheduling.control.jobs.unmanaged_pods import record_unmanaged_pods
from scheduling.control.jobs.wait_causes import record_causes
from scheduling.control.lease import Lease, LeaseLost
from scheduling.control.observe import record_runs
from scheduling.control.partitioning.reconfiguration import LayoutController, apply_recommended_layouts
from scheduling.control.preflight.checks import record_catalog
from scheduling.control.preflight.rounds import PreflightController
from scheduling.control.reconcile import reconcile_runs
from scheduling.control.tenants.metering import meter_usage
from scheduling.control.tenants.tenancy import reconcile_tenancy
from scheduling.engine.cycle import plan
from scheduling.engine.decisions import Plan
from scheduling.snapshot.incremental import SnapshotCache
from scheduling.snapshot.load import load_snapshot
from tenants.models import Cluster

log = logging.getLogger(__name__)

MAX_LEFTOVERS = 20

_snapshot_caches: dict[UUID, SnapshotCache] = {}  # by cluster


def run_cycle(cluster_id: int) -> bool:
    """Runs one cycle under the cluster's lease, and returns whether another is due at once.

    It does nothing if another worker holds the lease.
    """
    if not (lease := Lease.take(cluster_id)):
        return False
    # Read the cluster only now, so that its mode cannot predate a release that another worker has finished.
    cluster = Cluster.objects.prefetch_related("pools").get(pk=cluster_id)
    status: dict[str, Any] = {}
    began, is_due_again = time.monotonic(), False
    try:
        with fenced(lease.keep):
            is_due_again = _cycle(cluster, lease, status)
        status |= {"cycled_at": timezone.now(), "error": ""}
    except LeaseLost:
        log.warning("Another worker took over the cycle of %s.", cluster)
    except ClusterUnavailable as fault:
        status["error"] = str(fault)
        if status["error"] != lease.status.error:
            log.warning("Cluster %s is unavailable: %s", cluster, fault)
    except Exception:
        status["error"] = "The cycle failed. The worker's log has the cause."
        raise
    finally:
        lease.release(**status, cycle_s=time.monotonic() - began)
    return is_due_again


def _cycle(cluster: Cluster, lease: Lease, status: dict[str, Any]) -> bool:
    """Runs the steps that the cluster's mode calls for, and adds to `status` the fields to store afterwards."""
    try:
        backend = get_backend(cluster)
        observation = backend.observe()
        marks = backend.catch_up(lease.status.watch_marks) if isinstance(backend, WatchingBackend) else {}
    except ClusterUnavailable:
        enforce_deadlines(cluster, timezone.now(), lease, f"Cluster {cluster} cannot be reached.")
        raise
    cycle = _Cycle(cluster, backend, observation, timezone.now(), lease, status)
    cycle.observe()
    status["watch_marks"] = marks
    if cluster.is_managed:
        cycle.prepare()
        cycle.schedule()
    elif cycle.is_releasing:
        cycle.release_cluster()
    else:
        cycle.run_passively()
    cycle.errors.raise_first()
    return cycle.is_due_again


@dataclass
class _Cycle:
    """The steps of one cycle, and the state that they share."""

    cluster: Cluster
    backend: Backend
    observation: Observation
    now: datetime
    lease: Lease
    status: dict[str, Any]  # to store with the lease's release
    errors: DeferredErrors = field(default_factory=DeferredErrors)
    is_due_again: bool = False

    def __post_init__(self) -> None:
        cluster, backend, now, lease = self.cluster, self.backend, self.now, self.lease
        self.is_releasing = cluster.mode == Cluster.Mode.RELEASED and lease.status.handed_back_at is None
        self.layouts = LayoutController(cluster, backend.partitioner, now, lease) if backend.partitioner else None
        self.scale_ups = ScaleUpController(cluster, backend.autoscaler, now, lease)
        client = get_preflight_client(backend)
        self.preflights = PreflightController(cluster, backend, client, now, lease) if client else None

    def observe(self) -> None:
        """Records the cluster's nodes, runs and unmanaged pods, enforces deadlines, and meters use."""
        cluster, backend, now, lease = self.cluster, self.backend, self.now, self.lease
        nodes = self.observation.nodes
        if self.layouts:
            with self.errors.deferred():
                self.layouts.verify(nodes)
        record_nodes(cluster, self.layouts.hide_unverified(nodes) if self.layouts else nodes, now, lease)
        _record_status(cluster, self.observation, lease)
        with_unmanaged_pods = record_unmanaged_pods(cluster, backend, self.observation, now, lease)
        passive = not (cluster.is_managed or self.is_releasing)
        self.observation = record_runs(cluster, with_unmanaged_pods, now, lease, backend, passive=passive)
        enforce_deadlines(cluster, now, lease, "" if cluster.is_managed else f"Fairway only observes {cluster}.")
        end_jobs_of_removed_teams(cluster, now, lease)
        meter_usage(cluster, now, lease)

    def prepare(self) -> None:
        """Makes the changes that the plan must see: which nodes are open, and which jobs are in the queue."""
        cluster, now, lease = self.cluster, self.now, self.lease
        with self.errors.deferred():
            self.scale_ups.observe()
        with self.errors.deferred():
            drain_nodes(cluster, now, lease)
        if self.layouts:
            with self.errors.deferred():
                self.layouts.advance()
        with self.errors.deferred():
            record_kubectl_jobs(cluster, self.backend.intake, self.observation.kubectl_jobs, now, lease)
        for job_id in list_jobs_with_forbidden_profile(cluster):
            with lease.writing():
                fail_if_profile_forbidden(job_id, now)
        with self.errors.deferred():
            advance_sweeps(cluster, now, lease)
        with self.errors.deferred():  # before the preflights, since its policies apply to their dry runs
            reconcile_tenancy(cluster, self.backend, now, lease)
        if self.preflights:
            with self.errors.deferred():
                record_catalog(cluster, self.preflights.client, now, lease)
            with self.errors.deferred():
                self.is_due_again |= self.preflights.refresh()

    def schedule(self) -> None:
        """Loads a snapshot, plans, applies the plan, and makes the cluster match the result."""
        cluster, now, lease = self.cluster, self.now, self.lease
        cache = _snapshot_caches.pop(cluster.uid, None) or SnapshotCache()  # a cycle that fails does not put it back
        decided = plan(snapshot := load_snapshot(cluster, now, cache=cache), now.timestamp())
        is_confirmed = self._is_confirmed(decided)
        applied = apply_plan(cluster, decided, now, lease, cache) if is_confirmed else 0
        if applied == len(decided.decisions) and decided.was_periodic:
            self.status |= {"swept_at": now, "reserved_for": decided.reserved_for}
        self.status["failed_turn_at"] = decided.failed_turn_at
        with self.errors.deferred():
            self.status["causes_at"] = record_causes(cluster, snapshot, decided.decisions[:applied], now, lease)
        if decided.was_periodic:
            with self.errors.deferred():
                self.status["guarantee_waits"] = track_guarantee_waits(snapshot, lease.status, now)
            with self.errors.deferred():
                record_spread_offers(snapshot, decided.decisions[:applied], now, lease)
        if applied == len(decided.decisions):
            self.status["refusals"] = {}
        elif is_confirmed:
            with self.errors.deferred():
                self._schedule_around_refusals()
        self._reconcile()
        with self.errors.deferred():
            self.scale_ups.reconcile(None if decided.decisions else snapshot)
        if self.layouts and decided.was_periodic and not self.errors.raised:
            apply_recommended_layouts(cluster, now, lease)
        if not self.errors.raised:
            _snapshot_caches[cluster.uid] = cache

    def _schedule_around_refusals(self) -> None:
        """Plans again without the jobs whose decisions the verifier would refuse in every cycle.

        Such a refusal does not fail the cycle, since that would count as an outage for every team in the cluster.
        """
        replanned = plan_around_refusals(load_snapshot(self.cluster, self.now), self.now.timestamp())
        self.status["refusals"] = refusals = {str(job_id): text for job_id, text in replanned.refusals.items()}
        for job_id in refusals.keys() - self.lease.status.refusals.keys():
            log.error("The verifier refuses the planner's decision in %s: %s.", self.cluster, refusals[job_id])
        if refusals and self._is_confirmed(replanned.plan):
            apply_plan(self.cluster, replanned.plan, self.now, self.lease)

    def _is_confirmed(self, decided: Plan) -> bool:
        """Returns whether the plan's jobs still pass their preflights. If the cluster cannot say, they do."""
        with self.errors.deferred():
            if self.preflights and not self.preflights.confirm(decided):
                self.is_due_again = True
                return False
        return True

    def release_cluster(self) -> None:
        """Finishes the starts and stops that are under way in a released cluster, and then hands it back."""
        reconcile_runs(self.cluster, self.backend, self.observation, self.now, self.lease)
        self.scale_ups.cancel_all(may_write=True)
        if self.layouts:
            self.layouts.cancel_all()
        hand_back(self.cluster, self.backend, self.observation, self.now, self.lease)

    def run_passively(self) -> None:
        """Cleans up after Fairway in a cluster that it only observes, or has handed back."""
        self.scale_ups.cancel_all(may_write=False)
        remove_ended_runs(self.cluster, self.backend, self.observation, self.now, self.lease)
        if self.cluster.mode == Cluster.Mode.RELEASED:
            pin_replacements(self.cluster, self.backend, self.observation, self.lease)
            if self.layouts:
                self.layouts.finish_started()

    def _reconcile(self) -> None:
        cluster, backend, now, lease = self.cluster, self.backend, self.now, self.lease
        if backend.intake:
            with self.errors.deferred():
                reconcile_kubectl_jobs(cluster, backend.intake, self.observation.kubectl_jobs, lease)
        with self.errors.deferred():
            self.is_due_again |= reconcile_runs(cluster, backend, self.observation, now, lease)
        if not cluster.is_simulated:
            with self.errors.deferred():
                reconcile_services_and_budgets(cluster, backend)
        with self.errors.deferred():
            reconcile_cordons(cluster, backend.partitioner, lease)


def _record_status(cluster: Cluster, observation: Observation, lease: Lease) -> None:
    """Stores the room that ResourceQuotas leave, and the leftovers of ended runs, if those have changed."""
    stuck = sorted(run.message for run in observation.runs.values() if run.phase is Phase.DELETED and run.message)
    found = {
        "namespace_room": observation.namespace_room,
        "leftovers": stuck[:MAX_LEFTOVERS],
        "handed_back_at": None if cluster.is_managed else lease.status.handed_back_at,
    }
    if changed := {name: value for name, value in found.items() if value != getattr(lease.status, name)}:
        lease.renew(**changed)
