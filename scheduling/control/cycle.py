"""One control cycle: observe, load, plan, apply, reconcile."""

import logging
import time
from datetime import datetime
from typing import Any

from django.utils import timezone

from scheduling.actions.slices import barred_from_their_profile, turn_away_if_barred
from scheduling.clusters.base import Backend, ClusterUnavailable, Observation, Phase
from scheduling.clusters.fence import fenced
from scheduling.control.apply import apply_plan
from scheduling.control.backends import backend_for
from scheduling.control.causes import record_causes
from scheduling.control.cordons import drain_nodes, reconcile_cordons
from scheduling.control.deadlines import enforce_deadlines
from scheduling.control.growth import Growth
from scheduling.control.inventory import record_nodes
from scheduling.control.layouts import Layouts
from scheduling.control.lease import Lease, LeaseLost
from scheduling.control.metering import meter
from scheduling.control.observe import record_runs
from scheduling.control.recommendations import follow_recommendations
from scheduling.control.reconcile import reconcile_runs
from scheduling.control.release import hand_back, pin_replacements
from scheduling.control.setbacks import Setbacks
from scheduling.control.strays import record_strays
from scheduling.control.submissions import reconcile_submissions, record_submissions
from scheduling.control.sweeps import advance_sweeps
from scheduling.control.tenancy import reconcile_tenancy
from scheduling.control.upkeep import reconcile_upkeep
from scheduling.engine.cycle import plan
from scheduling.loading import load_snapshot
from tenants.models import Cluster

log = logging.getLogger(__name__)

MOST_LEFTOVERS = 20


def run_cycle(cluster_id: int) -> None:
    """Does nothing if another worker is running this cluster's cycle."""
    if not (lease := Lease.take(cluster_id)):
        return
    # Read under the lease, so never from before a release that is done.
    cluster = Cluster.objects.prefetch_related("pools").get(pk=cluster_id)
    status: dict[str, Any] = {}
    began = time.monotonic()
    try:
        with fenced(lease.keep):
            _cycle(cluster, lease, status)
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


def _cycle(cluster: Cluster, lease: Lease, status: dict[str, Any]) -> None:
    try:
        backend = backend_for(cluster)
        observation = backend.observe()
    except ClusterUnavailable:
        enforce_deadlines(cluster, timezone.now(), lease, f"Cluster {cluster} cannot be reached.")
        raise
    now = timezone.now()
    is_leaving = cluster.mode == Cluster.Mode.RELEASED and lease.status.handed_back_at is None
    layouts = Layouts(cluster, backend.recutter, now, lease) if backend.recutter else None
    setbacks = Setbacks()
    if layouts:
        with setbacks.deferred():
            layouts.verify(observation.nodes)
    record_nodes(cluster, layouts.trusted(observation.nodes) if layouts else observation.nodes, now, lease)
    _record_status(cluster, observation, lease)
    observation = record_strays(cluster, backend, observation, now, lease)
    observation = record_runs(cluster, observation, now, lease, backend, passive=not (cluster.is_managed or is_leaving))
    enforce_deadlines(cluster, now, lease, "" if cluster.is_managed else f"Fairway only observes {cluster}.")
    meter(cluster, now, lease)
    growth = Growth(cluster, backend.autoscaler, now, lease)
    if cluster.is_managed:
        with setbacks.deferred():
            growth.follow()
        with setbacks.deferred():
            drain_nodes(cluster, now, lease)
        if layouts:
            with setbacks.deferred():
                layouts.advance()
        record_submissions(cluster, backend.intake, observation.submissions, now, lease)
        _turn_away_barred_slices(cluster, now, lease)
        with setbacks.deferred():
            advance_sweeps(cluster, now, lease)
        decided = plan(snapshot := load_snapshot(cluster, now), now.timestamp())
        applied = apply_plan(cluster, decided, now, lease)
        if applied == len(decided.decisions) and decided.swept:
            status |= {"swept_at": now, "reserved_for": decided.reserved_for}
        with setbacks.deferred():
            status["causes_at"] = record_causes(cluster, snapshot, decided.decisions[:applied], now, lease)
        _reconcile(cluster, backend, observation, now, lease, setbacks)
        with setbacks.deferred():
            growth.reconcile(None if decided.decisions else snapshot)
        if layouts and decided.swept and not setbacks.faults:
            follow_recommendations(cluster, now, lease)
    elif is_leaving:
        reconcile_runs(cluster, backend, observation, now, lease)
        growth.give_up(may_write=True)
        if layouts:
            layouts.give_up()
        hand_back(cluster, backend, observation, now, lease)
    else:
        growth.give_up(may_write=False)
        if cluster.mode == Cluster.Mode.RELEASED:
            pin_replacements(cluster, backend, observation, lease)
            if layouts:
                layouts.wind_down()
    setbacks.raise_worst()


def _turn_away_barred_slices(cluster: Cluster, now: datetime, lease: Lease) -> None:
    for job_id in barred_from_their_profile(cluster):
        with lease.writing():
            turn_away_if_barred(job_id, now)


def _record_status(cluster: Cluster, observation: Observation, lease: Lease) -> None:
    stuck = sorted(run.message for run in observation.runs.values() if run.phase is Phase.DELETED and run.message)
    found = {
        "namespace_room": observation.namespace_room,
        "leftovers": stuck[:MOST_LEFTOVERS],
        "handed_back_at": None if cluster.is_managed else lease.status.handed_back_at,
    }
    if changed := {name: value for name, value in found.items() if value != getattr(lease.status, name)}:
        lease.renew(**changed)


def _reconcile(
    cluster: Cluster, backend: Backend, observation: Observation, now: datetime, lease: Lease, setbacks: Setbacks
) -> None:
    with setbacks.deferred():
        reconcile_tenancy(cluster, backend, now, lease)
    if backend.intake:
        with setbacks.deferred():
            reconcile_submissions(cluster, backend.intake, observation.submissions, lease)
    with setbacks.deferred():
        reconcile_runs(cluster, backend, observation, now, lease)
    if not cluster.is_simulated:
        with setbacks.deferred():
            reconcile_upkeep(cluster, backend)
    with setbacks.deferred():
        reconcile_cordons(cluster, backend.recutter, lease)
