"""Takes a node out of service when a GPU reports a fatal XID, and restarts its jobs elsewhere."""

from collections import defaultdict
from datetime import datetime

from scheduling.actions.fleet.node_health import report_fault, stop_for_gpu_fault
from scheduling.clusters.telemetry.readings import Sample, Xid
from scheduling.control.telemetry.sources import ByAttempt
from scheduling.models import Attempt, GpuFault
from tenants.hardware.xids import FATAL_XIDS
from tenants.models import Cluster

MAX_UUID_LENGTH = 100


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
