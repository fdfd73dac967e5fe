"""What is already in the places that Fairway would make for the teams, and what would happen to their pods."""

from collections import Counter
from collections.abc import Iterator

from scheduling.clusters.findings import Finding, counted, ok, problem, some, warning
from scheduling.clusters.kubernetes.client import api
from scheduling.clusters.kubernetes.client.api import kind_of
from scheduling.clusters.kubernetes.client.contents import name_of
from scheduling.clusters.kubernetes.client.objects import annotation, created, holds_resources, label
from scheduling.clusters.kubernetes.doctor.patient import Patient
from scheduling.clusters.kubernetes.inventory.nodes import wants_accelerators
from scheduling.clusters.kubernetes.tenancy.holdings import address
from scheduling.clusters.kubernetes.tenancy.sync import UNENDED
from scheduling.manifests.names import ADOPTED, GUARDED_SINCE, MANAGED, OWNER, Manifest

MOST_PROBES = 10


def default_priority(patient: Patient) -> Iterator[Finding]:
    defaults = [name_of(found) for found in patient.contents.all(api.PRIORITY_CLASSES) if found.get("globalDefault")]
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


def ownership(patient: Patient) -> Iterator[Finding]:
    namespaces = _taken(patient, patient.wanted(api.NAMESPACES))
    if namespaces:
        yield problem(
            "ownership.namespaces",
            f"These namespaces of teams exist, and are not Fairway's: {some(map(name_of, namespaces))}.",
            "Hand them over. Once the cluster is managed they get Fairway's quota, policies and Pod Security level.",
            _handing_over(namespaces, patient.owner),
        )
    others = _taken(patient, [wanted for wanted in patient.manifests if kind_of(wanted) != api.NAMESPACES])
    if others:
        names = (f"{obj['kind']} {'/'.join(filter(None, address(obj)))}" for obj in others)
        yield problem(
            "ownership.objects",
            f"Other people's objects have names that Fairway needs: {some(names)}.",
            "Delete them, or hand them over to be rewritten once the cluster is managed:",
            _handing_over(others, patient.owner),
        )
    if not (namespaces or others):
        yield ok("ownership", "Each name that Fairway needs is free, or is Fairway's.")


def _taken(patient: Patient, manifests: list[Manifest]) -> list[Manifest]:
    present = (patient.contents.held.of(kind_of(wanted)).get(address(wanted)) for wanted in manifests)
    return [obj for obj in present if obj and label(obj, OWNER) != patient.owner]


def _handing_over(objects: list[Manifest], owner: str) -> str:
    def command(obj: Manifest) -> str:
        namespace, name = address(obj)
        scope = f"-n {namespace} " if namespace else ""
        return f"kubectl {scope}label {obj['kind'].lower()} {name} {OWNER}={owner} --overwrite"

    return "\n".join(map(command, objects))


def earlier_pods(patient: Patient) -> Iterator[Finding]:
    """Those from before Fairway guarded their namespace. A later one is a stray, which the cycle deals with."""
    guarded = {
        name_of(namespace): annotation(namespace, GUARDED_SINCE)
        for namespace in patient.contents.all(api.NAMESPACES)
        if name_of(namespace) in patient.team_namespaces
    }
    pods = Counter(
        namespace
        for pod in (patient.contents.api.list(api.PODS, fields=UNENDED) if guarded else ())
        if (namespace := pod["metadata"]["namespace"]) in guarded
        and (not guarded[namespace] or created(pod) < guarded[namespace])
        and patient.owner not in (label(pod, OWNER), label(pod, ADOPTED))
        and holds_resources(pod)
        and wants_accelerators(pod["spec"], patient.contents.config.gpu_resources)
    )
    if pods:
        yield warning(
            "earlier_pods",
            f"The teams' namespaces have {counted(pods.total(), 'GPU pod')} that Fairway did not start: "
            f"{some(f'{count} in {namespace}' for namespace, count in pods.items())}.",
            "They are left to finish, but a pod that replaces one must go through Fairway. Tell their owners, and "
            "resubmit what has to keep running, such as a Deployment.",
        )


def other_kueue(patient: Patient) -> Iterator[Finding]:
    """Without Kueue's queueing, Fairway may not read Kueue's settings. So it asks what would become of a Job."""
    code, contents = "kueue.interferes", patient.contents
    if not contents.discover(api.WORKLOADS.api_version.partition("/")[0]):
        yield ok(code, "The cluster has no Kueue.")
        return
    present = [name for name in patient.team_namespaces if name in contents.namespaces]
    labelled = [name for name in present if MANAGED in contents.namespaces[name]]
    probed = (labelled or present)[:MOST_PROBES] or ["default"]
    leave_out = (
        f"Have Kueue's managedJobsNamespaceSelector leave out the namespaces that have the label {MANAGED}, or set "
        "this cluster's queueing to kueue."
    )
    suspending = [name for name in probed if contents.api.create(_probe(name), dry_run=True)["spec"].get("suspend")]
    if suspending:
        found = f"Kueue suspends a Job that names no queue in {some(suspending)}, so Fairway's would never start."
        unsure = "" if labelled else " If it does already, manage the cluster by force: the label is not on them yet."
        yield problem(code, found, leave_out + unsure)
    elif labelled:
        yield ok(code, f"Kueue leaves a Job alone in {some(probed)}.")
    else:
        found = "The cluster has Kueue. Whether it suspends Fairway's Jobs shows only once a team's namespace is made."
        yield warning(code, found, f"It will if manageJobsWithoutQueueName is on. {leave_out}")


def _probe(namespace: str) -> Manifest:
    pod = {"restartPolicy": "Never", "containers": [{"name": "probe", "image": "probe"}]}
    meta = {"generateName": "fairway-probe-", "namespace": namespace}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": meta, "spec": {"template": {"spec": pod}}}
