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

__all__ = [
    "AppliedQuota",
    "Attempt",
    "Checkpoint",
    "ClusterReport",
    "ClusterStatus",
    "FailedSave",
    "Hold",
    "ImageBackoff",
    "Job",
    "JobEvent",
    "LogTail",
    "Maintenance",
    "Node",
    "SimulatedState",
]
