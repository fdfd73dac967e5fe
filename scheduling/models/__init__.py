from scheduling.models.attempt import Attempt, Checkpoint, FailedSave, LogTail
from scheduling.models.cluster import (
    AppliedQuota,
    ClusterReport,
    ClusterStatus,
    ImageBackoff,
    Maintenance,
    Node,
    SimulatedState,
)
from scheduling.models.job import Hold, Job, JobEvent
from scheduling.models.layout import LayoutChange, LayoutStep
from scheduling.models.scale_up import ScaleUp
from scheduling.models.telemetry import GpuFault, GpuUse, HourlyUse, Tally, TelemetryStatus

__all__ = [
    "AppliedQuota",
    "Attempt",
    "Checkpoint",
    "ClusterReport",
    "ClusterStatus",
    "FailedSave",
    "GpuFault",
    "GpuUse",
    "Hold",
    "HourlyUse",
    "ImageBackoff",
    "Job",
    "JobEvent",
    "LayoutChange",
    "LayoutStep",
    "LogTail",
    "Maintenance",
    "Node",
    "ScaleUp",
    "SimulatedState",
    "Tally",
    "TelemetryStatus",
]
