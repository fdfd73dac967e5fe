"""One round of telemetry: it records GPU use, and takes nodes that report a fatal XID out of service.

It runs apart from the cycle, which a slow Prometheus must not hold up.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

from django.db import transaction
from django.utils import timezone

from scheduling.actions.fleet.node_health import report_fault, stop_for_gpu_fault
from scheduling.actions.jobs.idle import enforce_idle_timeout
from scheduling.clusters.base import ClusterUnavailable
from scheduling.clusters.telemetry.readings import Sample, TelemetryUnavailable, Xid
from scheduling.control.telemetry.sources import ByAttempt, attribute_readings, read_sample
from scheduling.control.telemetry.tallies import update_tallies
from scheduling.control.telemetry.use import record_use, sum_use_by_node
from scheduling.models import Attempt, GpuFault, GpuUse, HourlyUse, TelemetryStatus
from tenants.hardware.xids import FATAL_XIDS
from tenants.models import Cluster

log = logging.getLogger(__name__)

KEPT_FOR = timedelta(days=30)
MAX_UUID_LENGTH = 100


def sample_cluster(cluster: Cluster) -> None:
    """Takes one sample, records use and faults from it, and acts on faulty nodes and idle jobs."""
    now, sample, error = timezone.now(), Sample(), ""
    live = Attempt.objects.live().using_gpus().filter(pool__cluster=cluster).exclude(running_at=None)
    live = live.select_related("job__tier", "tenant")
    # Simulated use is steered by each job's variables.
    attempts, own = list(live.whole() if cluster.is_simulated else live), ByAttempt()
    try:
        if cluster.has_telemetry:
            sample = read_sample(cluster, attempts, now)
            own = attribute_readings(cluster, attempts, sample)
    except (TelemetryUnavailable, ClusterUnavailable) as fault:
        error = str(fault)
    with transaction.atomic():
        status, _ = TelemetryStatus.objects.select_for_update().defer("nodes").get_or_create(cluster=cluster)
        if status.tried_at and now < status.tried_at <= timezone.now():
            return  # a round that began later has finished first
        if error and error != status.error:
            log.warning("No telemetry for %s: %s", cluster, error)
        uses = record_use(attempts, own, now) if cluster.has_telemetry else []
        update_tallies(status)
        status.tried_at, status.error, status.nodes = now, error, sum_use_by_node(sample.readings)
        status.sampled_at = now if sample.readings else status.sampled_at
        status.save()
    record_faults(cluster, sample, now)
    if cluster.is_managed:
        drain_faulty_nodes(cluster, own, now)
        _check_idle_jobs(uses, now)
    _delete_old_use(cluster, now - KEPT_FOR)


def _check_idle_jobs(uses: Sequence[GpuUse], now: datetime) -> None:
    for use in uses:
        if not use.attempt.outcome and (use.warned_after_s is not None or use.needs_idle_warning):
            enforce_idle_timeout(use.attempt.job_id, now)


def _delete_old_use(cluster: Cluster, before: datetime) -> None:
    GpuUse.objects.filter(sampled_at__lt=before, attempt__pool__cluster=cluster).delete()
    HourlyUse.objects.filter(hour__lt=before, pool__cluster=cluster).delete()


def record_faults(cluster: Cluster, sample: Sample, now: datetime) -> None:
    """Records new fatal XIDs, and deletes each cleared fault once its GPU no longer shows it."""
    faults = GpuFault.objects.filter(node__cluster=cluster).select_related("node")
    known = {Xid(fault.node.name, fault.gpu, fault.xid): fault for fault in faults}
    for xid in sorted(sample.xids - known.keys(), key=repr):
        if xid.code in FATAL_XIDS and (node := cluster.nodes.filter(name=xid.node).first()):
            report_fault(node, xid.gpu[:MAX_UUID_LENGTH], xid.code, now)
    # Only a GPU that reports, and no longer shows the code, proves that its gauge was reset. Silence does not.
    reporting = {(reading.node, reading.gpu) for reading in sample.readings}
    for xid, fault in known.items():
        if fault.cleared_at and xid not in sample.xids and (xid.node, xid.gpu) in reporting:
            fault.delete()


def drain_faulty_nodes(cluster: Cluster, own: ByAttempt, now: datetime) -> None:
    """Restarts the jobs on faulty nodes. It runs in every round, as a cycle may just have started one there."""
    by_node = defaultdict(list)
    for fault in GpuFault.objects.open().filter(node__cluster=cluster).select_related("node"):
        by_node[fault.node.name].append(fault)
    running = Attempt.objects.live().filter(pool__cluster=cluster, outcome="").select_related("job")
    for attempt in running if by_node else ():
        if faults := [fault for node in sorted(by_node.keys() & set(attempt.nodes)) for fault in by_node[node]]:
            devices = {(reading.gpu, reading.instance) for reading in own.get(attempt.pk, ())}
            hit = [fault for fault in faults if any(gpu == fault.gpu for gpu, _ in devices)]
            # A GPU that has fallen off the bus reports nothing else, so a missing one may be it.
            is_unaffected = not hit and len(devices) >= attempt.usable_devices
            stop_for_gpu_fault(attempt, (hit or faults)[0], now, is_unaffected=is_unaffected)
