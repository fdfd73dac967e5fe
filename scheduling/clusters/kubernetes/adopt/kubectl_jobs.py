"""Finds the jobs that teams have created with kubectl, by reading the Workloads in which Kueue holds them."""

from collections.abc import Collection, Iterator
from functools import partial

from scheduling.clusters.base import KubectlJob
from scheduling.clusters.kubernetes.adopt import pod_sets
from scheduling.clusters.kubernetes.client.objects import (
    get_annotation,
    get_condition,
    get_creation_time,
    get_label,
    get_owners,
    get_uid,
    has_ended,
    is_active,
    is_deleting,
)
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.observe.view import ClusterView
from scheduling.manifests.desired import Source
from scheduling.manifests.names import REJECTED, RUN, TOPOLOGY
from scheduling.manifests.tenancy import kueue
from scheduling.pods import Manifest
from scheduling.pods.kinds import KUBECTL_KINDS
from scheduling.pods.roles import build_role_entry
from tenants.hardware.accelerators import is_managed_gpu

ADOPTABLE_KINDS = {(kind.api_version, kind.name): kind for kind in KUBECTL_KINDS}
# The engine cannot tell which devices the selectors of a team's own claim would match.
ONLY_THE_PORTAL = "This cluster gives out GPUs through DRA, so submit GPU jobs through the Fairway portal or its API."
KUEUE_TOPOLOGY_FIELDS = ("required", "preferred", "unconstrained", "podSetSliceRequiredTopology")


def list_kubectl_jobs(view: ClusterView, config: KubernetesConfig) -> Iterator[KubectlJob]:
    """Yields the unfinished GPU jobs, and each job without GPUs that waits in a queue other than the intake."""
    for workload in view.workloads:
        if workload["metadata"]["namespace"] not in view.guarded_since:
            continue
        try:
            if not is_kubectl_gpu_job(workload, config.gpu_resources):
                if is_in_wrong_queue(workload, config.gpu_resources):
                    yield KubectlJob(_get_source(workload), needs_gpus=False)
            elif not _predates_fairway(workload, view, config):
                yield _read_job(workload, config)
        except (LookupError, TypeError, ValueError, ArithmeticError) as error:
            # Nothing checks an operator's templates as a pod is checked, and one odd job must not halt the rest.
            problem = f"Fairway cannot read its pod templates ({type(error).__name__})."
            yield KubectlJob(_get_source(workload), problem=problem)


def is_kubectl_gpu_job(workload: Manifest, declared: Collection[str]) -> bool:
    """Whether a Workload is a team's own GPU job that has neither ended nor been rejected."""
    return _is_open(workload) and any(
        pod_sets.requests_gpus(found, declared) for found in pod_sets.list_pod_sets(workload)
    )


def is_in_wrong_queue(workload: Manifest, declared: Collection[str]) -> bool:
    """Whether a Workload is a team's job without GPUs that waits only because of the queue that its author named."""
    is_waiting = is_active(workload) and not (_is_in_intake(workload) or get_condition(workload, "Admitted"))
    return is_waiting and _is_open(workload) and not is_kubectl_gpu_job(workload, declared)


def bypasses_engine(workload: Manifest) -> bool:
    """Whether a Workload holds GPU quota, or could reserve some, though the engine has not chosen it."""
    could_start = not _is_in_intake(workload) or get_condition(workload, "QuotaReserved") is not None
    return is_active(workload) and could_start and not get_label(workload, RUN)


def _is_open(workload: Manifest) -> bool:
    """Whether a Workload is a team's own, and has neither ended nor been rejected."""
    is_over = is_deleting(workload) or get_condition(workload, "Finished") or get_annotation(workload, REJECTED)
    return not (is_over or pod_sets.is_portal_workload(workload))


def _is_in_intake(workload: Manifest) -> bool:
    return workload.get("spec", {}).get("queueName", "") in ("", kueue.INTAKE_LOCAL_QUEUE)


def _predates_fairway(workload: Manifest, view: ClusterView, config: KubernetesConfig) -> bool:
    """Whether a Workload was admitted before Fairway managed its GPUs, and a pod from that time still runs."""
    meta, reserved = workload["metadata"], get_condition(workload, "QuotaReserved")
    if not reserved or get_label(workload, RUN):
        return False
    names = {
        name for found in pod_sets.list_pod_sets(workload) for name in pod_sets.count_gpus(found, config.gpu_resources)
    }
    since = max(
        view.guarded_since[meta["namespace"]], min((_get_managed_since(name, config) for name in names), default="")
    )
    return reserved["lastTransitionTime"] < since and any(
        get_creation_time(pod) < since
        and not has_ended(pod)
        and get_annotation(pod, kueue.WORKLOAD_ANNOTATION) in ("", meta["name"])
        and pod_sets.requests_gpus({"template": pod}, config.gpu_resources)
        for pod in view.pods
        if pod["metadata"]["namespace"] == meta["namespace"]
    )


def _get_managed_since(resource: str, config: KubernetesConfig) -> str:
    """Returns the time from which a pool has named this GPU resource, or "" for NVIDIA's, which are always managed."""
    if is_managed_gpu(resource):
        return ""
    return min(pool.since for pool in config.pools if pool.resource == resource)


def _read_job(workload: Manifest, config: KubernetesConfig) -> KubectlJob:
    spec = workload["spec"]
    is_gpu = partial(is_managed_gpu, declared=config.gpu_resources)
    roles = [
        build_role_entry(
            each["name"], pod_sets.count_pods(each), each["template"] | pod_sets.get_pod_metadata(each), is_gpu
        )
        for each in pod_sets.list_pod_sets(workload)
    ]
    return KubectlJob(
        source=_get_source(workload),
        roles=roles,
        priority_class=spec.get("priorityClassRef", {}).get("name", ""),
        time_limit_s=spec.get("maximumExecutionTimeSeconds"),
        problem=ONLY_THE_PORTAL if config.dra else _find_problem(workload),
        bypasses_engine=bypasses_engine(workload),
    )


def _get_owner(workload: Manifest) -> Manifest:
    return next(iter(get_owners(workload)), {"kind": "Workload", "name": workload["metadata"]["name"]})


def _get_source(workload: Manifest) -> Source:
    meta, owner = workload["metadata"], _get_owner(workload)
    queue = workload.get("spec", {}).get("queueName", "")
    return Source(meta["namespace"], owner["kind"], owner["name"], meta["name"], get_uid(workload), queue)


def _find_problem(workload: Manifest) -> str:
    """Returns why Fairway can never schedule this Workload, or ""."""
    owner = _get_owner(workload)
    if (owner.get("apiVersion", ""), owner["kind"]) not in ADOPTABLE_KINDS:
        names = ", ".join(kind.name for kind in KUBECTL_KINDS)
        return f"Fairway schedules {names}, and this is a {owner['kind']}."
    if any(
        found.get("topologyRequest", {}).keys() & KUEUE_TOPOLOGY_FIELDS for found in pod_sets.list_pod_sets(workload)
    ):
        return f"Fairway chooses the nodes, so replace Kueue's topology annotations with {TOPOLOGY}."
    return ""
