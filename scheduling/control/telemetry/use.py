"""Adds GPU readings to the use that is stored for attempts, teams and nodes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import zip_longest
from statistics import fmean

from scheduling.clusters.telemetry.readings import Reading
from scheduling.control.telemetry.sources import ByAttempt
from scheduling.models import Attempt, GpuUse, HourlyUse
from scheduling.models.telemetry import FRESH_FOR

IDLE_BELOW = 0.02  # at its peak, so one short burst is enough to count as work
MAX_IDLE_GAP = timedelta(minutes=10)  # after a longer gap, it may well have worked unseen
MAX_SLOTS = 96
# A warning is written only under the job's lock.
SAMPLED = [field.name for field in GpuUse._meta.fields if field.name not in ("attempt", "warned_after_s")]


def record_use(attempts: Sequence[Attempt], own: ByAttempt, now: datetime) -> list[GpuUse]:
    """Adds a sample to each attempt's row and to its team's hour, and returns the attempts' rows."""
    stored, uses = GpuUse.objects.in_bulk([attempt.pk for attempt in attempts]), []
    added: dict[tuple[int, int], list[tuple[float, float]]] = defaultdict(list)
    for attempt in attempts:
        use = stored.get(attempt.pk) or GpuUse(sampled_at=now)
        use.attempt = attempt
        if (gpu_seconds := add_sample(use, own.get(attempt.pk, ()), now))[0]:
            added[attempt.tenant_id, attempt.pool_id].append(gpu_seconds)
        uses.append(use)
    GpuUse.objects.bulk_create(uses, 500, update_conflicts=True, update_fields=SAMPLED, unique_fields=["attempt"])
    _add_to_hour(added, now.replace(minute=0, second=0, microsecond=0))
    return uses


def add_sample(use: GpuUse, readings: Sequence[Reading], now: datetime) -> tuple[float, float]:
    """Adds readings to an attempt's row, and returns the GPU-seconds that they measure and that they show in use."""
    attempt, since = use.attempt, now - use.sampled_at
    span_s = since.total_seconds() if use.devices and timedelta() < since <= FRESH_FOR else 0
    works = any(reading.peak >= IDLE_BELOW for reading in readings)
    # Pods that followed each other on a device measure it once. Those that share it by time each hold a part.
    distinct = {(one.node, one.gpu, one.instance, one.pod if attempt.job.shared else None) for one in readings}
    use.devices = min(len(distinct), attempt.usable_devices)
    is_idle = use.devices == attempt.usable_devices and not works
    if works or (use.last_idle_at and now - use.last_idle_at > MAX_IDLE_GAP):
        use.idle_s, use.last_idle_at = 0, None
    elif is_idle and use.is_idle:
        use.idle_s += span_s
    use.sampled_at, use.is_idle, use.last_idle_at = now, is_idle, now if is_idle else use.last_idle_at
    use.memory_bytes = max((one.memory_bytes for one in readings if one.memory_bytes is not None), default=None)
    if not readings:
        use.busy = None
        return 0, 0
    use.busy = fmean(reading.busy for reading in readings) * attempt.usable_devices / attempt.gpus
    _add_to_slot(use, round(100 * use.busy), (now - (attempt.running_at or now)).total_seconds())
    measured = span_s * attempt.charged_gpus * use.devices / attempt.usable_devices
    use.measured_gpu_s += measured
    use.used_gpu_s += measured * use.busy
    return measured, measured * use.busy


def _add_to_slot(use: GpuUse, percent: int, age_s: float) -> None:
    """Adds a percentage to the attempt's time series. When the slots run out, each pair is merged into one."""
    while age_s >= use.slot_s * MAX_SLOTS:
        pairs = zip_longest(use.slots[::2], use.slots[1::2], fillvalue=(0, 0))
        use.slots, use.slot_s = [[a[0] + b[0], a[1] + b[1]] for a, b in pairs], 2 * use.slot_s
    index = int(max(0, age_s) // use.slot_s)
    use.slots += [[0, 0] for _ in range(len(use.slots), index + 1)]
    total, count = use.slots[index]
    use.slots[index] = [total + percent, count + 1]


def _add_to_hour(added: Mapping[tuple[int, int], Sequence[tuple[float, float]]], hour: datetime) -> None:
    stored = {(row.tenant_id, row.pool_id): row for row in HourlyUse.objects.filter(hour=hour)}
    rows = []
    for (tenant_id, pool_id), parts in added.items():
        before = stored.get((tenant_id, pool_id)) or HourlyUse()
        row = HourlyUse(tenant_id=tenant_id, pool_id=pool_id, hour=hour)
        row.measured_gpu_s = before.measured_gpu_s + sum(measured for measured, _ in parts)
        row.used_gpu_s = before.used_gpu_s + sum(used for _, used in parts)
        rows.append(row)
    figures, key = ["measured_gpu_s", "used_gpu_s"], ["hour", "tenant", "pool"]
    HourlyUse.objects.bulk_create(rows, 500, update_conflicts=True, update_fields=figures, unique_fields=key)


def sum_use_by_node(readings: Iterable[Reading]) -> dict[str, float]:
    """Returns each node's busy GPUs, whoever uses them. A device counts once, however many pods it is reported for."""
    devices: dict[str, dict[tuple[str, str], float]] = defaultdict(dict)
    for reading in readings:
        its, device = devices[reading.node], (reading.gpu, reading.instance)
        its[device] = max(its.get(device, 0), reading.busy * reading.share)
    return {node: round(sum(its.values()), 2) for node, its in devices.items()}
