"""Stores the GPU utilisation that telemetry would have recorded in the demo's past, from simulated readings."""

from collections import defaultdict
from datetime import datetime, timedelta

from portal.demo.scenario import IDLE_FOR_S
from scheduling.clusters.telemetry.simulated import busy_at, read_usage_pattern
from scheduling.control.telemetry.use import MAX_SLOTS
from scheduling.models import Attempt, GpuUse, HourlyUse
from scheduling.queries.fleet.gpu_use import HISTORY
from tenants.formats.units import format_duration


def store_gpu_use(now: datetime) -> None:
    """Stores the utilisation of each running attempt, and makes a few of them idle.

    The sampler carries on from these rows, and so warns a job that has been idle for nearly its tier's timeout.
    """
    live = Attempt.objects.live().using_gpus().exclude(running_at=None).select_related("job__tier", "tenant")
    running = list(live.order_by("gpus", "pk"))
    for team, idle_s in IDLE_FOR_S.items():
        old_enough = (one for one in running if one.tenant.name == team and _age_s(one, now) > idle_s)
        if attempt := next((one for one in old_enough if one.job.idle_timeout_s), None):
            attempt.job.env["SIMULATED_IDLE_AFTER"] = format_duration(int(_age_s(attempt, now) - idle_s))
            attempt.job.save(update_fields=["env"])
    _store_week(GpuUse.objects.bulk_create(_build_gpu_use(attempt, now) for attempt in running), now)


def _age_s(attempt: Attempt, now: datetime) -> float:
    return (now - (attempt.running_at or now)).total_seconds()


def _build_gpu_use(attempt: Attempt, now: datetime) -> GpuUse:
    pattern, age_s = read_usage_pattern(attempt.job.env, attempt.key), _age_s(attempt, now)
    use = GpuUse(attempt=attempt, sampled_at=now, devices=attempt.usable_devices, busy=busy_at(pattern, age_s))
    while age_s >= use.slot_s * MAX_SLOTS:
        use.slot_s *= 2
    history = [busy_at(pattern, at_s) or 0 for at_s in range(0, int(age_s) + 1, use.slot_s)]
    use.slots = [[round(100 * busy), 1] for busy in history]
    use.measured_gpu_s = age_s * attempt.charged_gpus
    use.used_gpu_s = use.measured_gpu_s * sum(history) / len(history)
    if age_s >= pattern.idle_after_s:
        use.is_idle, use.idle_s, use.last_idle_at = True, age_s - pattern.idle_after_s, now
    return use


def _store_week(uses: list[GpuUse], now: datetime) -> None:
    """Stores the past week's hourly utilisation.

    It counts only running attempts, each in the hour in which it began.
    """
    measured: dict[tuple[int, int, datetime], float] = defaultdict(float)
    used = measured.copy()
    for use in uses:
        began = max(use.attempt.started_at, now - HISTORY + timedelta(hours=1))
        key = use.attempt.tenant_id, use.attempt.pool_id, began.replace(minute=0, second=0, microsecond=0)
        measured[key] += use.measured_gpu_s
        used[key] += use.used_gpu_s
    HourlyUse.objects.bulk_create(
        HourlyUse(tenant_id=key[0], pool_id=key[1], hour=key[2], measured_gpu_s=gpu_s, used_gpu_s=used[key])
        for key, gpu_s in measured.items()
    )
