"""The scheduler's tables: jobs, attempts, nodes, and what the control cycle records of them.

Models hold no logic that writes; see `scheduling.actions`. Of `scheduling` they may import only the pure packages: the
engine, manifests and pods.
"""

from scheduling.models.attempt import Attempt, Checkpoint, FailedSave, LogTail
from scheduling.models.change import Change
from scheduling.models.cluster import (
    AppliedQuota,
    ClusterReport,
    ClusterStatus,
    ImageBackoff,
    Maintenance,
    Node,
    SimulatedState,
)
from scheduling.models.cordon import Cordon
from scheduling.models.history import ArchiveVolume, CauseSpan, JobRevision
from scheduling.models.job import Hold, Job, JobEvent
from scheduling.models.job_template import JobTemplate
from scheduling.models.layout import LayoutChange, LayoutStep
from scheduling.models.preflight import Catalog, Preflight
from scheduling.models.scale_up import ScaleUp
from scheduling.models.sweep import Sweep
from scheduling.models.telemetry import GpuFault, GpuUse, HourlyUse, Tally, TelemetryStatus
from scheduling.models.what_if import WhatIf

__all__ = [
    "AppliedQuota",
    "ArchiveVolume",
    "Attempt",
    "Catalog",
    "CauseSpan",
    "Change",
    "Checkpoint",
    "ClusterReport",
    "ClusterStatus",
    "Cordon",
    "FailedSave",
    "GpuFault",
    "GpuUse",
    "Hold",
    "HourlyUse",
    "ImageBackoff",
    "Job",
    "JobEvent",
    "JobRevision",
    "JobTemplate",
    "LayoutChange",
    "LayoutStep",
    "LogTail",
    "Maintenance",
    "Node",
    "Preflight",
    "ScaleUp",
    "SimulatedState",
    "Sweep",
    "Tally",
    "TelemetryStatus",
    "WhatIf",
]
