"""The labels, annotations and object names that Fairway writes, and the metadata that every object shares."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

Manifest = dict[str, Any]

PREFIX = "fairway.internal/"

# Labels
OWNER = PREFIX + "owner"
MANAGED = PREFIX + "managed"
TENANT = PREFIX + "tenant"
POOL = PREFIX + "pool"
TIER = PREFIX + "tier"
JOB = PREFIX + "job"
RUN = PREFIX + "run"

# Annotations
JOB_NAME = PREFIX + "job-name"
NOTICE = PREFIX + "notice"
WAITING = PREFIX + "waiting"  # on a Job: what its launch is waiting for
REFUSED = PREFIX + "refused"  # on a Job: why its launch was given up
FINISHED = PREFIX + "finished"  # on a Job: the ranks that were seen to finish by themselves
DIGEST = PREFIX + "digest"  # of the manifest that was last applied

GATE = PREFIX + "placement"

# Defined by Kubernetes and NVIDIA
GPU = "nvidia.com/gpu"
HOSTNAME = "kubernetes.io/hostname"
RANK = "batch.kubernetes.io/job-completion-index"

# With the digest, this leaves room in a 63-character label for the "-<rank>" of a pod's host name.
READABLE_LENGTH = 44
DIGEST_LENGTH = 10


def compose(owner: str, *parts: str) -> str:
    """A DNS label that reads as `parts`, the first of which begins with a letter.

    The digest tells ("a-b", "c") from ("a", "b-c"), long names from each other, and one portal from another.
    """
    readable = re.sub("[^a-z0-9]", "-", "-".join(parts).lower())[:READABLE_LENGTH].rstrip("-")
    digest = hashlib.sha256("/".join((owner, *parts)).encode()).hexdigest()[:DIGEST_LENGTH]
    return f"{readable}-{digest}"


def run_name(owner: str, key: str) -> str:
    """Names a run's Job, Service and Secret."""
    return compose(owner, "run", key)


def tier_name(owner: str, tier: str) -> str:
    """Names a tier's PriorityClass and WorkloadPriorityClass."""
    return compose(owner, "fairway", tier)


def metadata(owner: str, name: str, *, namespace: str = "", labels: Mapping[str, str] | None = None) -> Manifest:
    scope = {"namespace": namespace} if namespace else {}
    return {"name": name, **scope, "labels": {OWNER: owner, **(labels or {})}}
