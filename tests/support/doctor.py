"""Helpers for tests of the cluster doctor and of the import of a cluster's queues."""

from scheduling.clusters.survey import FoundQuota, FoundTenant

ROBOTS = FoundTenant("robots", "ClusterQueue robots", True, None, "robots", {"NVIDIA-L4": FoundQuota(4, 6)})


def finding_codes(findings):
    """Returns the last part of each finding's code, with a question mark on a warning, as in `evicts gpupack?`."""
    return " ".join(each.code.partition(".")[2] + "?" * (each.level == "warning") for each in findings)
