"""Reads a cluster's GPU metrics, from Prometheus or a simulation, and attributes them to attempts."""

from collections.abc import Sequence
from datetime import datetime

from scheduling.clusters.telemetry import simulated
from scheduling.clusters.telemetry.dcgm import read_dcgm
from scheduling.clusters.telemetry.prometheus import Prometheus
from scheduling.clusters.telemetry.readings import Reading, Sample, TelemetryUnavailable
from scheduling.control.backends import get_backend
from scheduling.models import Attempt
from scheduling.pods.ranks import devices_by_rank
from tenants.models import Cluster

ByAttempt = dict[int, list[Reading]]


def read_sample(cluster: Cluster, attempts: Sequence[Attempt], now: datetime) -> Sample:
    """Returns the readings of the cluster's own nodes. One Prometheus may serve several clusters."""
    nodes = set(cluster.nodes.exclude(model="").values_list("name", flat=True))
    if not cluster.prometheus_url:
        return simulated.simulate((build_simulated_run(attempt, now) for attempt in attempts), nodes)
    found = read_dcgm(Prometheus(cluster.prometheus_url, cluster.prometheus_token_file), cluster.prometheus_selector)
    readings = [reading for reading in found.readings if reading.node in nodes]
    xids = frozenset(xid for xid in found.xids if xid.node in nodes)
    if nodes and not (readings or xids):
        raise TelemetryUnavailable(
            f"DCGM's hostname labels, such as {found.readings[0].node[:63]}, name no node of {cluster}."
            if found.readings
            else "Prometheus has no recent DCGM metrics. Check that it scrapes dcgm-exporter, and the selector."
        )
    return Sample(readings, xids)


def build_simulated_run(attempt: Attempt, now: datetime) -> simulated.SimulatedRun:
    return simulated.SimulatedRun(
        key=attempt.key,
        namespace=attempt.tenant.namespace,
        nodes=attempt.nodes,
        devices=devices_by_rank(attempt.job.role_counts, len(attempt.nodes), attempt.usable_devices),
        share=attempt.charged_gpus / attempt.gpus,
        env=attempt.job.env,
        is_first=attempt.number == 1,
        age_s=(now - (attempt.running_at or now)).total_seconds(),
    )


def attribute_readings(cluster: Cluster, attempts: Sequence[Attempt], sample: Sample) -> ByAttempt:
    """Returns the readings by attempt, going by the cluster's record of each pod's run.

    Pod names prove nothing, and operators reuse them between attempts.
    """
    keys = get_backend(cluster).map_pods_to_runs() if attempts else {}
    by_key = {attempt.key: attempt for attempt in attempts}
    nodes = {attempt.pk: set(attempt.nodes) for attempt in attempts}
    own: ByAttempt = {}
    for reading in sample.readings:
        if reading.pod is None or (attempt := by_key.get(keys.get(reading.pod, ""))) is None:
            continue
        if reading.pod[0] == attempt.tenant.namespace and reading.node in nodes[attempt.pk]:  # labels can be copied
            own.setdefault(attempt.pk, []).append(reading)
    return own
