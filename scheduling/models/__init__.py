from scheduling.models.attempt import Attempt, Checkpoint, FailedSave
from scheduling.models.cluster import AppliedQuota, ClusterStatus, Maintenance, Node, SimulatedState
from scheduling.models.job import Hold, Job, JobEvent

__all__ = [
    "AppliedQuota",
    "Attempt",
    "Checkpoint",
    "ClusterStatus",
    "FailedSave",
    "Hold",
    "Job",
    "JobEvent",
    "Maintenance",
    "Node",
    "SimulatedState",
]
