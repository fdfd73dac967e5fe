"""Turns dcgm-exporter's time series into readings."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean

from scheduling.clusters.telemetry.prometheus import Prometheus, Series
from scheduling.clusters.telemetry.readings import Pod, Reading, Sample, Xid

UTIL, ENGINE = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_PROF_GR_ENGINE_ACTIVE"
ENCODER, DECODER = "DCGM_FI_DEV_ENC_UTIL", "DCGM_FI_DEV_DEC_UTIL"
MEMORY, XID = "DCGM_FI_DEV_FB_USED", "DCGM_FI_DEV_XID_ERRORS"
FULL_SCALE = {UTIL: 100, ENGINE: 1, ENCODER: 100, DECODER: 100}
WINDOW_S = 120
PROFILER_FAULT_XID = 31  # after this XID the PROF metrics can read 0 on a busy GPU
MAX_MEMORY_MIB = 2**24  # DCGM's "no value" markers are larger

Device = tuple[str, str, str]  # node, card and MIG instance


def read_dcgm(prometheus: Prometheus, selector: str = "") -> Sample:
    """Returns a sample of the last two minutes.

    It asks for raw samples: an instant query would miss a burst, and repeat a dead target's last value for minutes.
    """
    matchers = filter(None, (f'__name__=~"{"|".join((*FULL_SCALE, MEMORY, XID))}"', selector))
    return to_sample(prometheus.query(f"{{{','.join(matchers)}}}[{WINDOW_S}s]"))


def to_sample(found: Iterable[Series]) -> Sample:
    """Groups dcgm-exporter's series by device, and returns their readings and XID errors."""
    xids: set[Xid] = set()
    by_device: dict[Device, list[Series]] = defaultdict(list)
    for series in found:
        labels = series.labels
        node, gpu = labels.get("hostname") or labels.get("Hostname"), labels.get("UUID")
        if not (node and gpu and "__name__" in labels):
            continue
        if labels["__name__"] == XID:
            xids |= {Xid(node, gpu, int(code)) for code in series.values if code > 0}
        else:
            by_device[node, gpu, labels.get("GPU_I_ID", "")].append(series)
    readings = (reading for device, its in by_device.items() for reading in _read_device(device, its, xids))
    return Sample(tuple(readings), frozenset(xids))


def _read_device(device: Device, found: Sequence[Series], xids: set[Xid]) -> Iterator[Reading]:
    """Yields a device's reading for each pod that uses it, with the busiest of its engines as its utilisation."""
    node, gpu, instance = device
    by_pod: dict[Pod | None, list[Series]] = defaultdict(list)
    for series in found:
        by_pod[_get_pod(series.labels)].append(series)
    is_blind = Xid(node, gpu, PROFILER_FAULT_XID) in xids
    for pod, its in by_pod.items():
        work = dict(_read_utilization(its, is_mig=bool(instance), is_blind=is_blind))
        if UTIL in work or ENGINE in work:  # a quiet video engine alone proves nothing
            busy, peak = max(map(fmean, work.values())), max(map(max, work.values()))
            yield Reading(node, gpu, busy, peak, instance, _get_share(its[0].labels), _memory_bytes(its), pod)


def _read_utilization(found: Sequence[Series], *, is_mig: bool, is_blind: bool) -> Iterator[tuple[str, list[float]]]:
    """Yields each trustworthy utilisation metric with its values, from 0 to 1.

    On MIG the DEV ones are missing or always 0.
    """
    for name in (ENGINE,) if is_mig else FULL_SCALE:
        values = [value / FULL_SCALE[name] for one in found if one.labels["__name__"] == name for value in one.values]
        values = [min(value, 1) for value in values if 0 <= value < 2]
        if values and not (name == ENGINE and is_blind and not any(values)):
            yield name, values


def _get_pod(labels: Mapping[str, str]) -> Pod | None:
    """Returns the pod that a series is about.

    Unless Prometheus honours labels, it renames the workload's to `exported_`. Either way a free GPU has the
    exporter's.
    """
    if "exported_pod" in labels:
        return labels.get("exported_namespace") or labels.get("namespace", ""), labels["exported_pod"]
    # The exporter's own pod belongs to no run, so nobody is ever charged for it.
    return (labels.get("namespace", ""), labels["pod"]) if "pod" in labels else None


def _get_share(labels: Mapping[str, str]) -> float:
    """Returns the device's fraction of its GPU's compute."""
    slices = re.search(r"(\d)g\.", labels.get("GPU_I_PROFILE", ""))
    whole = 4 if re.search(r"\bA30\b", labels.get("modelName", "")) else 7
    return min(1, int(slices[1]) / whole) if slices else 1


def _memory_bytes(found: Sequence[Series]) -> int | None:
    latest = max((one for one in found if one.labels["__name__"] == MEMORY), key=lambda one: one.last_at, default=None)
    return int(latest.values[-1] * 2**20) if latest and 0 <= latest.values[-1] < MAX_MEMORY_MIB else None
