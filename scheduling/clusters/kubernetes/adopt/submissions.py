"""The jobs that people have made with kubectl, read from the Workloads in which Kueue holds them."""

from collections.abc import Collection, Iterator

from scheduling.clusters.base import Submission
from scheduling.clusters.kubernetes.adopt import pod_sets
from scheduling.clusters.kubernetes.client.objects import (
    annotation,
    condition,
    created,
    has_ended,
    is_active,
    is_deleting,
    label,
    owners,
    uid,
)
from scheduling.clusters.kubernetes.client.view import View
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.manifests.desired import Source
from scheduling.manifests.names import RUN, TOPOLOGY, TURNED_AWAY, Manifest
from scheduling.manifests.tenancy import kueue
from scheduling.pods.kinds import KUBECTL_KINDS
from tenants.hardware.accelerators import is_managed_gpu

KINDS = {(kind.api_version, kind.name): kind for kind in KUBECTL_KINDS}
# The engine cannot tell which devices another's selectors would match.
ONLY_THE_PORTAL = "This cluster gives out GPUs through DRA, so submit GPU jobs through the Fairway portal or its API."
KUEUES_TOPOLOGY = ("required", "preferred", "unconstrained", "podSetSliceRequiredTopology")


def submissions(view: View, config: KubernetesConfig) -> Iterator[Submission]:
    """Yields the unfinished GPU jobs, and each job without GPUs that waits in a queue other than the intake."""
    for workload in view.workloads:
        if workload["metadata"]["namespace"] not in view.guarded:
            continue
        try:
            if not is_submission(workload, config.gpu_resources):
                if is_misdirected(workload, config.gpu_resources):
                    yield Submission(_source(workload), needs_gpus=False)
            elif not _is_inherited(workload, view, config):
                yield _submission(workload, config)
        except (LookupError, TypeError, ValueError, ArithmeticError) as fault:
            # Nothing checks an operator's templates as a pod is checked, and one odd job must not halt the rest.
            problem = f"Fairway cannot read its pod templates ({type(fault).__name__})."
            yield Submission(_source(workload), problem=problem)


def is_submission(workload: Manifest, declared: Collection[str]) -> bool:
    """Whether it is a team's own GPU job that has neither ended nor been turned away."""
    return _is_open(workload) and any(pod_sets.wants_gpus(found, declared) for found in pod_sets.with_pods(workload))


def is_misdirected(workload: Manifest, declared: Collection[str]) -> bool:
    """Whether it is a team's job without GPUs that waits only because of the queue that its author named."""
    is_waiting = is_active(workload) and not (_is_in_intake(workload) or condition(workload, "Admitted"))
    return is_waiting and _is_open(workload) and not is_submission(workload, declared)


def is_loose(workload: Manifest) -> bool:
    """Whether it holds GPU quota, or could come to, though the engine has not chosen it."""
    could_start = not _is_in_intake(workload) or condition(workload, "QuotaReserved") is not None
    return is_active(workload) and could_start and not label(workload, RUN)


def _is_open(workload: Manifest) -> bool:
    is_over = is_deleting(workload) or condition(workload, "Finished") or annotation(workload, TURNED_AWAY)
    return not (is_over or pod_sets.is_portals(workload))


def _is_in_intake(workload: Manifest) -> bool:
    return workload.get("spec", {}).get("queueName", "") in ("", kueue.INTAKE_LOCAL_QUEUE)


def _is_inherited(workload: Manifest, view: View, config: KubernetesConfig) -> bool:
    """Whether it was admitted before Fairway gave out its GPUs, and a pod from then still runs."""
    meta, reserved = workload["metadata"], condition(workload, "QuotaReserved")
    if not reserved or label(workload, RUN):
        return False
    names = {name for found in pod_sets.with_pods(workload) for name in pod_sets.gpus(found, config.gpu_resources)}
    since = max(view.guarded[meta["namespace"]], min((_given_out_since(name, config) for name in names), default=""))
    return reserved["lastTransitionTime"] < since and any(
        created(pod) < since
        and not has_ended(pod)
        and annotation(pod, kueue.WORKLOAD_ANNOTATION) in ("", meta["name"])
        and pod_sets.wants_gpus({"template": pod}, config.gpu_resources)
        for pod in view.pods
        if pod["metadata"]["namespace"] == meta["namespace"]
    )


def _given_out_since(resource: str, config: KubernetesConfig) -> str:
    if is_managed_gpu(resource):
        return ""
    return min(pool.since for pool in config.pools if pool.resource == resource)


def _submission(workload: Manifest, config: KubernetesConfig) -> Submission:
    spec = workload["spec"]
    roles = [
        {
            "name": found["name"],
            "workers": pod_sets.count(found),
            "gpus": pod_sets.gpus(found, config.gpu_resources).total(),
            "template": {**found["template"], **pod_sets.marks(found)},
        }
        for found in pod_sets.with_pods(workload)
    ]
    return Submission(
        source=_source(workload),
        roles=roles,
        priority_class=spec.get("priorityClassRef", {}).get("name", ""),
        time_limit_s=spec.get("maximumExecutionTimeSeconds"),
        problem=ONLY_THE_PORTAL if config.dra else _problem(workload),
        is_loose=is_loose(workload),
    )


def _owner(workload: Manifest) -> Manifest:
    return next(iter(owners(workload)), {"kind": "Workload", "name": workload["metadata"]["name"]})


def _source(workload: Manifest) -> Source:
    meta, owner = workload["metadata"], _owner(workload)
    queue = workload.get("spec", {}).get("queueName", "")
    return Source(meta["namespace"], owner["kind"], owner["name"], meta["name"], uid(workload), queue)


def _problem(workload: Manifest) -> str:
    owner = _owner(workload)
    if (owner.get("apiVersion", ""), owner["kind"]) not in KINDS:
        return f"Fairway schedules {', '.join(kind.name for kind in KINDS.values())}, and this is a {owner['kind']}."
    if any(found.get("topologyRequest", {}).keys() & KUEUES_TOPOLOGY for found in pod_sets.with_pods(workload)):
        return f"Fairway chooses the nodes, so replace Kueue's topology annotations with {TOPOLOGY}."
    return ""
