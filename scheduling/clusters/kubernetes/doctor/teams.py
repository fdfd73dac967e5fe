"""Checks what already exists where Fairway would put the teams, and what would happen to their pods."""

from collections import Counter
from collections.abc import Iterator

from scheduling.clusters.findings import Finding, format_count, join_names, ok, problem, warning
from scheduling.clusters.kubernetes.client import kinds
from scheduling.clusters.kubernetes.client.kinds import get_kind
from scheduling.clusters.kubernetes.client.objects import (
    get_address,
    get_annotation,
    get_creation_time,
    get_label,
    get_name,
    holds_resources,
    is_run_by,
)
from scheduling.clusters.kubernetes.doctor.context import CheckContext
from scheduling.clusters.kubernetes.inventory.nodes import requests_accelerators
from scheduling.clusters.kubernetes.tenancy.sync import ACTIVE_PODS
from scheduling.manifests.names import GUARDED_SINCE, MANAGED, OWNER
from scheduling.pods import Manifest

MAX_PROBES = 10


def check_default_priority(context: CheckContext) -> Iterator[Finding]:
    """Checks that no PriorityClass is the global default, which Fairway's pod policy would refuse."""
    defaults = [
        get_name(found) for found in context.contents.lister.list(kinds.PRIORITY_CLASSES) if found.get("globalDefault")
    ]
    for name in defaults:
        yield problem(
            "default_priority",
            f"The PriorityClass {name} is the global default. A team's pod that names no class would get it, and "
            "Fairway's policy would refuse the pod, since it is no tier's.",
            "Have the pods that need it name it, and then:",
            f"""kubectl patch priorityclass {name} --type merge -p '{{"globalDefault": false}}'""",
        )
    if not defaults:
        yield ok("default_priority", "No PriorityClass is the global default.")


def check_ownership(context: CheckContext) -> Iterator[Finding]:
    """Checks that no object of somebody else's has a name that Fairway needs."""
    namespaces = _find_conflicts(context, context.list_desired(kinds.NAMESPACES))
    if namespaces:
        yield problem(
            "ownership.namespaces",
            f"These namespaces of teams exist, and are not Fairway's: {join_names(map(get_name, namespaces))}.",
            "Hand them over. Once the cluster is managed they get Fairway's quota, policies and Pod Security level.",
            _format_label_commands(namespaces, context.owner),
        )
    others = _find_conflicts(
        context, [desired for desired in context.manifests if get_kind(desired) != kinds.NAMESPACES]
    )
    if others:
        names = (f"{obj['kind']} {'/'.join(filter(None, get_address(obj)))}" for obj in others)
        yield problem(
            "ownership.objects",
            f"Other people's objects have names that Fairway needs: {join_names(names)}.",
            "Delete them, or hand them over to be rewritten once the cluster is managed:",
            _format_label_commands(others, context.owner),
        )
    if not (namespaces or others):
        yield ok("ownership", "Each name that Fairway needs is free, or is Fairway's.")


def _find_conflicts(context: CheckContext, manifests: list[Manifest]) -> list[Manifest]:
    """Returns the objects that have the names of these manifests and are not Fairway's."""
    lister = context.contents.lister
    present = (lister.get(get_kind(each), get_name(each), each["metadata"].get("namespace", "")) for each in manifests)
    return [obj for obj in present if obj and get_label(obj, OWNER) != context.owner]


def _format_label_commands(objects: list[Manifest], owner: str) -> str:
    def command(obj: Manifest) -> str:
        namespace, name = get_address(obj)
        scope = f"-n {namespace} " if namespace else ""
        return f"kubectl {scope}label {obj['kind'].lower()} {name} {OWNER}={owner} --overwrite"

    return "\n".join(map(command, objects))


def check_earlier_pods(context: CheckContext) -> Iterator[Finding]:
    """Warns of GPU pods that were in the teams' namespaces before Fairway guarded them.

    A later pod of that kind is an unmanaged pod, which the control cycle deals with.
    """
    guarded = {
        get_name(namespace): get_annotation(namespace, GUARDED_SINCE)
        for namespace in context.contents.lister.list(kinds.NAMESPACES)
        if get_name(namespace) in context.team_namespaces
    }
    pods = Counter(
        namespace
        for pod in (context.contents.api.list(kinds.PODS, fields=ACTIVE_PODS) if guarded else ())
        if (namespace := pod["metadata"]["namespace"]) in guarded
        and (not guarded[namespace] or get_creation_time(pod) < guarded[namespace])
        and not is_run_by(pod, context.owner)
        and holds_resources(pod)
        and requests_accelerators(pod["spec"], context.contents.config.gpu_resources)
    )
    if pods:
        yield warning(
            "earlier_pods",
            f"The teams' namespaces have {format_count(pods.total(), 'GPU pod')} that Fairway did not start: "
            f"{join_names(f'{count} in {namespace}' for namespace, count in pods.items())}.",
            "They are left to finish, but a pod that replaces one must go through Fairway. Tell their owners, and "
            "resubmit what has to keep running, such as a Deployment.",
        )


def check_kueue_interference(context: CheckContext) -> Iterator[Finding]:
    """Checks that no Kueue would suspend Fairway's Jobs in a cluster that has another queueing.

    There Fairway has no right to read Kueue's settings, so it dry-runs a Job and sees whether that comes back
    suspended.
    """
    code, contents = "kueue.interferes", context.contents
    if not contents.api.discover(kinds.WORKLOADS.api_version.partition("/")[0]):
        yield ok(code, "The cluster has no Kueue.")
        return
    present = [name for name in context.team_namespaces if name in contents.namespaces]
    labelled = [name for name in present if MANAGED in contents.namespaces[name]]
    probed = (labelled or present)[:MAX_PROBES] or ["default"]
    leave_out = (
        f"Have Kueue's managedJobsNamespaceSelector leave out the namespaces that have the label {MANAGED}, or set "
        "this cluster's queueing to kueue."
    )
    suspending = [
        name for name in probed if contents.api.create(_build_probe_job(name), dry_run=True)["spec"].get("suspend")
    ]
    if suspending:
        found = f"Kueue suspends a Job that names no queue in {join_names(suspending)}, so Fairway's would never start."
        unsure = "" if labelled else " If it does already, manage the cluster by force: the label is not on them yet."
        yield problem(code, found, leave_out + unsure)
    elif labelled:
        yield ok(code, f"Kueue leaves a Job alone in {join_names(probed)}.")
    else:
        found = "The cluster has Kueue. Whether it suspends Fairway's Jobs shows only once a team's namespace is made."
        yield warning(code, found, f"It will if manageJobsWithoutQueueName is on. {leave_out}")


def _build_probe_job(namespace: str) -> Manifest:
    pod = {"restartPolicy": "Never", "containers": [{"name": "probe", "image": "probe"}]}
    meta = {"generateName": "fairway-probe-", "namespace": namespace}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": meta, "spec": {"template": {"spec": pod}}}
