"""Says which jobs need a preflight before they hold GPUs, and loads the results.

A job needs one if its pods refer to objects in its namespace, or if it writes any part of a pod itself. Jobs that would
get the same result share one, under a key.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from scheduling.credentials.companion_secrets import version_of
from scheduling.models import Job, Preflight
from scheduling.pods.job_fields import PREFLIGHT, list_fields
from scheduling.pods.references import references
from tenants.models import Cluster

# Jobs that share a key are refused together. `pod_options` counts only where it is set, so older keys still match.
KEY_FIELDS = tuple(name for name in list_fields(PREFLIGHT) if name != "pod_options")


@dataclass(frozen=True)
class PreflightResult:
    """What would keep a job's pods from running in the cluster, or restrict them to some nodes."""

    missing: tuple[str, ...] = ()  # a sentence on each object that the pods need and cannot have
    volume_terms: str = ""  # as JSON: by role, the node selector terms of each volume that has any
    refusals: Mapping[str, str] = field(default_factory=dict)  # by pool, why the API server would refuse the pods

    @classmethod
    def of(cls, row: Preflight) -> "PreflightResult":
        terms = json.dumps(row.volume_terms, sort_keys=True) if row.volume_terms else ""
        return cls(tuple(row.missing), terms, row.refusals) if row.missing or terms or row.refusals else PASSED

    def allows_start_in(self, pools: Iterable[str]) -> bool:
        """Returns whether the pods have all that they need, and would be accepted in one of these pools."""
        return not self.missing and any(pool not in self.refusals for pool in pools)

    def columns(self) -> dict[str, object]:
        """Returns the fields of a Preflight row that stores this result."""
        terms = json.loads(self.volume_terms or "{}")
        return {"missing": list(self.missing), "volume_terms": terms, "refusals": dict(self.refusals)}


PASSED = PreflightResult()
UNCHECKED = PreflightResult(("Fairway is checking that the cluster has what its pods need.",))


def has_custom_pod(job: Job) -> bool:
    """Returns whether the job writes part of its pod, which the API server could refuse for reasons of its own."""
    return job.origin == Job.Origin.PORTAL and bool(
        job.pod or job.manifest or job.resources or any(role.get("pod") or role.get("resources") for role in job.roles)
    )


def preflight_key(job: Job) -> str:
    """Returns the key of the job's preflight, or "" if it needs none."""
    if job.cluster.is_simulated or not (job.volumes or job.secrets or job.roles or has_custom_pod(job)):
        return ""
    needed = {role.name: found for role in job.pod_sets() if (found := references(role.template["spec"]))}
    written = None
    if has_custom_pod(job):
        written = [job.tier.name, sorted(job.labels), *(getattr(job, name) for name in KEY_FIELDS)]
        written += [job.pod_options] if job.pod_options else []
    if not (needed or written):
        return ""
    size = job.role_sizes if job.workers > 1 else None  # which decides whether its workers can share a disk
    subject = [job.tenant.namespace, needed, written, size, list(map(version_of, job.companions))]
    return hashlib.sha256(json.dumps(subject, sort_keys=True).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class PreflightResults:
    """A cluster's results, which any job's `preflight` can look up."""

    by_key: Mapping[str | None, PreflightResult]
    default: PreflightResult

    def __getitem__(self, key: str | None) -> PreflightResult:
        return self.by_key.get(key, self.default)


def load_preflight_results(cluster: Cluster) -> PreflightResults:
    """Returns the stored results. A job that needs a preflight and has had none is UNCHECKED."""
    if cluster.is_simulated:
        return PreflightResults({}, PASSED)
    stored: dict[str | None, PreflightResult]
    stored = {row.key: PreflightResult.of(row) for row in cluster.preflights.all()}
    return PreflightResults({**stored, "": PASSED}, UNCHECKED)
