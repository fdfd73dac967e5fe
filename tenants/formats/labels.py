"""The syntax and well-known keys of Kubernetes labels, and the names in a pod that are reserved to Fairway."""

import re

LABEL_VALUE = r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
LABEL_KEY = rf"([a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*/)?{LABEL_VALUE}"
# Labels and annotations by which Fairway, a queue or the Job controller recognise their pods.
RESERVED_LABEL = r"(.*\.)?(fairway\.internal|kueue\.x-k8s\.io|volcano\.sh|batch\.kubernetes\.io)/.*|controller-uid"

HOSTNAME = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"  # the key of the required terms of a pod's affinity
NOTICE_DIR = "/etc/fairway"
RESERVED_VOLUMES = ("fairway-notice", "fairway-shm")
HOST_VARIABLES = ("NVIDIA_VISIBLE_DEVICES", "NVIDIA_MIG_CONFIG_DEVICES", "NVIDIA_MIG_MONITOR_DEVICES")


def is_run_name(name: str) -> bool:
    """Whether this is the name of an attempt's own objects, among them the Secret that holds its token."""
    return re.fullmatch("run-r[0-9]+-[0-9a-f]{10}", name) is not None


def why_reserved(variable: str) -> str:
    """Returns why a job cannot set this environment variable, or "" if it can."""
    if variable.startswith("FAIRWAY_"):
        return f"Names that begin with FAIRWAY_, as {variable[:100]} does, are the portal's."
    if variable in HOST_VARIABLES:
        return f"{variable} would reach past the job's own GPUs, so the cluster sets it."
    return ""
