"""Builds the pods that Fairway creates itself, each pinned to its node and with a DNS name for the other workers."""

from scheduling.engine.types import DEFAULT_ROLE
from scheduling.manifests.desired import PlacedRole, Worker, Workload
from scheduling.manifests.names import ROLE_INDEX, WORKER, run_name
from scheduling.manifests.workload.environment import (
    Value,
    add_variables,
    from_label,
    role_variable,
    torchrun_variables,
)
from scheduling.manifests.workload.job import list_containers
from scheduling.pods import Manifest
from scheduling.pods.merge import merged
from scheduling.pods.pod_sets import COMPLETION_INDEX
from scheduling.pods.requests import main_container
from tenants.formats.labels import HOSTNAME

CLUSTER_DOMAIN = "cluster.local"  # only short names depend on it, and the variables do not
JOB_NAME_LABELS = ("job-name", "batch.kubernetes.io/job-name")


def worker_template(template: Manifest, workload: Workload, role: PlacedRole, owner: str) -> Manifest:
    """Adds to a role's finished template what an operator would otherwise give it: addresses, ranks and DNS."""
    name = run_name(owner, workload.ref.key)
    labels = dict.fromkeys(JOB_NAME_LABELS, _manifest_name(workload, "Job") or name)
    defaults: Manifest = {"metadata": {"labels": labels}, "spec": {"restartPolicy": "Never"}}
    if len(workload.nodes) > 1:
        defaults["spec"]["subdomain"] = name
        if template["spec"].get("hostNetwork"):  # by default such a pod resolves none of the cluster's names
            defaults["spec"]["dnsPolicy"] = "ClusterFirstWithHostNet"
    template = merged(defaults, template)
    spec = template["spec"]
    if "subdomain" in spec and _has_named_roles(workload):
        dns = spec.setdefault("dnsConfig", {})
        dns["searches"] = [
            *dns.get("searches", ()),
            f"{spec['subdomain']}.{workload.ref.namespace}.svc.{CLUSTER_DOMAIN}",
        ]
    shared: dict[str, Value] = {"JOB_COMPLETION_INDEX": from_label(COMPLETION_INDEX)}
    for each in workload.roles:
        shared[role_variable(each.name, "ADDR")] = leader_address(workload, each, owner)
        shared[role_variable(each.name, "WORKERS")] = str(len(each.nodes))
    for container in list_containers(spec):
        add_variables(container, shared)
    main = main_container(role.template["spec"], [role.resource])
    # A variable of ours would override one that the manifest takes from a ConfigMap.
    if not (workload.manifest and any("configMapRef" in source for source in main.get("envFrom") or ())):
        values = torchrun_variables(role, leader_address(workload, role, owner), workload.grace_s)
        add_variables(next(each for each in spec["containers"] if each["name"] == main["name"]), values)
    return template


def worker_pod(template: Manifest, workload: Workload, worker: Worker, owner: str, hostname: str = "") -> Manifest:
    """Returns a worker's pod, from `worker_template`'s result. It is pinned to the node with this hostname label."""
    meta, spec = template["metadata"], template["spec"]
    labels = {COMPLETION_INDEX: str(worker.rank), ROLE_INDEX: str(worker.index)}
    if len(workload.roles) > 1:
        labels[WORKER] = worker.name
    pin = {"nodeSelector": {**(spec.get("nodeSelector") or {}), HOSTNAME: hostname}} if hostname else {}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            **meta,
            "name": f"{run_name(owner, workload.ref.key)}-{worker.name}",
            "namespace": workload.ref.namespace,
            "labels": meta["labels"] | labels,
            "annotations": meta["annotations"] | {COMPLETION_INDEX: str(worker.rank)},
        },
        "spec": {**spec, "hostname": _host(workload, worker.role, worker.index, owner), **pin},
    }


def needs_service(workload: Workload) -> bool:
    """Whether some worker's DNS name comes from the attempt's own headless Service."""
    return len(workload.nodes) > 1 and not all(role.template["spec"].get("subdomain") for role in workload.roles)


def shared_job_name(workload: Workload) -> str:
    """Returns the name of a submitted Job whose workers are found through a Service of its own, or ""."""
    has_subdomain = any(role.template["spec"].get("subdomain") for role in workload.roles)
    return _manifest_name(workload, "Job") if has_subdomain and len(workload.nodes) > 1 else ""


def leader_address(workload: Workload, role: PlacedRole, owner: str) -> str:
    """Returns the name under which the attempt's workers reach the first worker of a role."""
    if len(workload.nodes) == 1:
        return "localhost"
    subdomain = role.template["spec"].get("subdomain") or run_name(owner, workload.ref.key)
    return f"{_host(workload, role, 0, owner)}.{subdomain}"


def _host(workload: Workload, role: PlacedRole, index: int, owner: str) -> str:
    """Returns a worker's host name, which for a submitted Job or Pod is the one that Kubernetes would have given."""
    job_name = _manifest_name(workload, "Job")
    if job_name and (workload.manifest or {}).get("spec", {}).get("completionMode") == "Indexed":
        return f"{job_name}-{index}"
    if own := role.template["spec"].get("hostname") or _manifest_name(workload, "Pod").replace(".", "-")[:63].strip(
        "-"
    ):
        return str(own)
    return f"{role.name if _has_named_roles(workload) else run_name(owner, workload.ref.key)}-{index}"


def _has_named_roles(workload: Workload) -> bool:
    return [role.name for role in workload.roles] != [DEFAULT_ROLE]


def _manifest_name(workload: Workload, kind: str) -> str:
    """Returns the name in the job's submitted manifest, if that is of this kind, or else ""."""
    manifest = workload.manifest or {}
    return str(manifest.get("metadata", {}).get("name", "")) if manifest.get("kind") == kind else ""
