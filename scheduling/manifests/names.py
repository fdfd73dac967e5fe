"""The labels, annotations and object names that Fairway writes, and the metadata that every object shares."""

import hashlib
import re
from collections.abc import Mapping
from datetime import UTC, datetime

from scheduling.pods import Manifest
from tenants.hardware.accelerators import GPU_RESOURCE

PREFIX = "fairway.internal/"

# Labels
OWNER = PREFIX + "owner"
MANAGED = PREFIX + "managed"
TENANT = PREFIX + "tenant"
POOL = PREFIX + "pool"
TIER = PREFIX + "tier"
JOB = PREFIX + "job"
RUN = PREFIX + "run"
ROLE = PREFIX + "role"
ROLE_INDEX = PREFIX + "role-index"  # a worker's place among those of its role, from 0
GANG_RANK = PREFIX + "rank"  # an operator's pod has its rank here, as the operator may use the completion index
WORKER = PREFIX + "worker"  # only in a job of several roles: the role and the index, as in rollout-3
GRANT = PREFIX + "grant"  # on a pod: the pool whose exceptions to Pod Security it may use
POD_SECURITY = PREFIX + "pod-security"  # on a Namespace: the level that Fairway's own policy enforces there
ADOPTED = PREFIX + "adopted-by"  # in place of the owner, on the Workload and pods of a job made with kubectl

# Annotations
JOB_NAME = PREFIX + "job-name"
MAIN = PREFIX + "main-container"  # on a pod: the container that does its work
NOTICE = PREFIX + "notice"
WAITING = PREFIX + "waiting"  # on a Job: what its launch is waiting for
REFUSED = PREFIX + "refused"  # on a Job: why its launch was given up
FINISHED = PREFIX + "finished"  # on a Job: the ranks that were seen to finish by themselves
UNCREATED = PREFIX + "uncreated"  # on a Job: the ranks whose pods have certainly never existed
RELAUNCHED = PREFIX + "relaunched"  # on a Job: its first launch left no pod, and it was launched again
AWAITED = PREFIX + "awaited"  # on a Job: the ranks that must finish for it to succeed, if not all
WORKERS = PREFIX + "workers"  # on a Job: the size of its gang, since an Indexed Job can be resized
OBJECT = PREFIX + "object"  # on a Job and its pods: the operator's object that runs it, as apiVersion/Kind/name
CREATED = PREFIX + "created"  # on such a Job: the object's uid, once it has been created
ROLE_SIZES = PREFIX + "role-sizes"  # on such a Job: the fewest and the most pods of each role
PLACED = PREFIX + "placed"  # on an operator's pod: its own uid, once Fairway has pinned it
DIGEST = PREFIX + "digest"  # of the manifest that was last applied
TIERS = PREFIX + "tiers"  # on a Namespace: the PriorityClasses that its pods may have
GRANTS = PREFIX + "grants"  # on a Namespace: the pools whose grants its pods may use
STOPPED_JOBS = PREFIX + "stopped-jobs"  # on a Namespace: the UIDs of the last Jobs that went with pods missing
GUARDED_SINCE = PREFIX + "guarded-since"  # on a Namespace: what ran in it before this time is left alone
ACTIVATED = PREFIX + "activated"  # on a Workload: when Fairway let it reserve quota
DEACTIVATED = PREFIX + "deactivated"  # on a Workload: when Fairway told Kueue to stop it
REJECTED = PREFIX + "turned-away"  # on a Workload: why Fairway will never start it
VARIABLES = PREFIX + "variables"  # on a pod of a job made with kubectl: what a portal job has in its environment
TOPOLOGY = PREFIX + "topology"  # on a user's pod template: the level within which the job must stay

GATE = PREFIX + "placement"

# Defined by Kubernetes and its autoscaler
NAMESPACE_NAME = "kubernetes.io/metadata.name"
DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"  # "false": its node is not emptied to scale down

# With the digest, this leaves room in a 63-character label for the "-<rank>" of a pod's host name.
READABLE_LENGTH = 44
DIGEST_LENGTH = 10


def compose_name(owner: str, *parts: str) -> str:
    """Returns a DNS label that reads as `parts` and ends in a digest. The first part must begin with a letter.

    The digest tells ("a-b", "c") from ("a", "b-c"), long names from each other, and one portal from another.
    """
    readable = re.sub("[^a-z0-9]", "-", "-".join(parts).lower())[:READABLE_LENGTH].rstrip("-")
    return f"{readable}-{_digest(owner, *parts)}"


def _digest(*parts: str) -> str:
    return hashlib.sha256("/".join(parts).encode()).hexdigest()[:DIGEST_LENGTH]


def run_name(owner: str, key: str) -> str:
    """Names a run's Job, Service and Secret."""
    return compose_name(owner, "run", key)


def node_run_label(owner: str, key: str) -> str:
    """Names the label on the nodes where an attempt of a job created with kubectl may run.

    Its value is the namespace.
    """
    return f"run.{PREFIX}{_digest(owner)}.{key}"


def service_name(job_id: int) -> str:
    """Names the Service of a job with ports. People type it, and it is the same for every attempt."""
    return f"job-{job_id}"


def tier_name(owner: str, tier: str) -> str:
    """Names a tier's PriorityClass and WorkloadPriorityClass."""
    return compose_name(owner, "fairway", tier)


def gpu_tolerations(resource: str) -> list[Manifest]:
    """Returns the tolerations for the taints that providers put on GPU nodes, which are named after the resource."""
    return [{"key": key, "operator": "Exists"} for key in dict.fromkeys((GPU_RESOURCE, resource))]


def metadata(owner: str, name: str, *, namespace: str = "", labels: Mapping[str, str] | None = None) -> Manifest:
    """Returns an object's metadata, with the label that makes it this portal's."""
    scope = {"namespace": namespace} if namespace else {}
    return {"name": name, **scope, "labels": {OWNER: owner, **(labels or {})}}


def format_timestamp(moment: datetime) -> str:
    """Formats a time as the API server does, so that the two can be compared as text."""
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
