"""Builds the admission policies that keep a team from bypassing the engine: one each for pods, jobs and grants."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from scheduling.manifests.names import (
    ADOPTED,
    AWAITED,
    CREATED,
    FINISHED,
    GANG_RANK,
    GATE,
    GRANT,
    JOB,
    MANAGED,
    NOTICE,
    OBJECT,
    OWNER,
    PLACED,
    REFUSED,
    RELAUNCHED,
    ROLE,
    ROLE_INDEX,
    ROLE_SIZES,
    RUN,
    STOPPED_JOBS,
    TIERS,
    UNCREATED,
    VARIABLES,
    WORKER,
    WORKERS,
    compose_name,
    metadata,
)
from scheduling.manifests.tenancy import kueue
from scheduling.pods import Manifest
from scheduling.pods.kinds import JOB_KINDS, POD
from tenants.formats.labels import HOST_VARIABLES
from tenants.hardware.accelerators import GPU_RESOURCE, MIG_PREFIX

API_VERSION = "admissionregistration.k8s.io/v1"
# By group and plural: the jobs, and the objects through which operators make their pods.
JOB_RESOURCES = [
    *((kind.group, kind.plural) for kind in JOB_KINDS.values() if kind is not POD),
    *(("trainer.kubeflow.org", "trainingruntimes"), ("ray.io", "rayclusters"), ("apps", "statefulsets")),
]

OUR_LABELS = [OWNER, ADOPTED, GRANT, RUN, JOB, ROLE, ROLE_INDEX, GANG_RANK, WORKER]
OUR_ANNOTATIONS = [
    *(NOTICE, UNCREATED, RELAUNCHED, AWAITED, WORKERS, FINISHED, REFUSED, VARIABLES),
    *(OBJECT, CREATED, ROLE_SIZES, PLACED),  # of an attempt that an operator runs
]
# Each would have Kueue start pods under a Workload other than the one that the engine saw.
KUEUE_BYPASSES = [
    "kueue.x-k8s.io/prebuilt-workload-name",
    "kueue.x-k8s.io/elastic-job",
    kueue.SUSPENDED_BY_PARENT,
]
# Kueue stops nothing that has lost these labels, or that it takes for a part of another job.
KUEUE_LABELS = [kueue.MANAGED_POD_LABEL, "kueue.x-k8s.io/pod-group-name"]
PARENTS = sorted({kind.name for kind in JOB_KINDS.values()} | {"RayCluster", "StatefulSet"})

# The server's defaults, stated so that a policy which has not drifted reads back as it was written.
EVERYTHING = {"matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {}}

Rule = tuple[str, str]  # what must hold, and what a person is told if it does not

# A team has rights in its own namespace only. So whoever may make this request in every namespace is Fairway, Kueue, an
# operator or an admin, and no list of their accounts has to be kept.
_MAY = "authorizer.group(request.resource.group).resource(request.resource.resource).check('{}').allowed()"
TRUSTED = f"oldObject == null ? {_MAY.format('create')} : ({_MAY.format('patch')} || {_MAY.format('update')})"
# Only Fairway creates a GPU pod with no gate. Unlike the Job controller and operators, it may write these policies.
PORTAL = (
    "authorizer.group('admissionregistration.k8s.io').resource('validatingadmissionpolicybindings')"
    ".check('create').allowed()"
)


def _same_except(now: str, before: str, keys: Sequence[str]) -> str:
    """Returns an expression for whether two mappings differ in no other keys than these."""
    same = f"key in {list(keys)} || (key in {now} && key in {before} && {now}[key] == {before}[key])"
    return f"{now}.all(key, {same}) && {before}.all(key, {same})"


# Ray's autoscaler runs in the team's namespace, so it is not trusted. A portal job's pods beyond the plan stay gated.
IS_RAY_SCALING = (
    f"request.resource.resource == 'rayclusters' && oldObject.metadata.?labels[?'{OWNER}'].hasValue() && "
    f"{_same_except('object.spec', 'oldObject.spec', ['workerGroupSpecs'])} && "
    "object.spec.workerGroupSpecs.all(now, oldObject.spec.workerGroupSpecs.exists(before, "
    f"{_same_except('now', 'before', ['replicas', 'scaleStrategy'])}))"
)
KEEPS_SPEC = f"(object.?spec == oldObject.?spec || ({IS_RAY_SCALING}))"


def policy_manifests(owner: str, queueing: str, gpu_resources: Sequence[str]) -> Iterator[Manifest]:
    """Yields each policy and its binding. `gpu_resources` are the names that the pools give their GPUs."""
    with_kueue = queueing == "kueue"
    managed = {OWNER: owner, MANAGED: "true"}
    pods, jobs = [resource_rule("", ["pods"])], [resource_rule(group, [plural]) for group, plural in JOB_RESOURCES]
    yield from policy(owner, "pods", pods, _pod_variables(gpu_resources), _pod_rules(with_kueue), managed)
    yield from policy(owner, "jobs", jobs, _job_variables(), _job_rules(with_kueue, gpu_resources), managed)
    yield from _grant_policy(owner, managed)


def _grant_policy(owner: str, namespaces: Mapping[str, str]) -> Iterator[Manifest]:
    """Yields a policy under which no controller can be made to create a pod with the label of a pool's grant.

    Any kind of object may hold a pod template, so it looks for the label in the whole text of each.
    """
    now, before = (f"'%s'.format([{each}]).contains('{GRANT}')" for each in ("object", "oldObject"))
    parts = ("?template", f"metadata.?labels[?'{GRANT}']")
    same = (f"object.{part} == oldObject.{part}" for part in parts)
    is_unchanged = " && ".join(("oldObject != null", KEEPS_SPEC, *same))
    is_clear = f"!{now} && (oldObject == null || !{before})"
    rule = f"({is_unchanged}) || ({is_clear}) || ({TRUSTED})"
    message = f"Only Fairway writes {GRANT}, or changes what has it."
    guard, binding = policy(owner, "grants", [resource_rule("*", ["*"])], {}, [(rule, message)], namespaces)
    data = resource_rule("", ["configmaps", "secrets", "events", "pods"])  # pods have their own rule
    guard["spec"]["matchConstraints"]["excludeResourceRules"] = [data]
    yield from (guard, binding)


def _pod_variables(gpu_resources: Sequence[str]) -> dict[str, str]:
    return {
        **_common_variables(),
        **_now_and_before("gates", "{}.spec.?schedulingGates.orValue([]).map(gate, gate.name)", "[]"),
        "gpu": asks_for_gpus("object.spec", gpu_resources),
        "placed": f"'{RUN}' in variables.labels",
    }


def _pod_rules(with_kueue: bool) -> Iterator[Rule]:
    """Yields the validations of pods, each as a CEL expression and a message."""
    yield "oldObject != null || !has(object.spec.nodeName)", "A pod cannot choose its node with nodeName."
    tiers = f"namespaceObject.metadata.?annotations[?'{TIERS}'].orValue('').split(',')"
    yield (
        f"oldObject != null || object.spec.?priorityClassName.orValue('') in [''] + {tiers}",
        f"Use the PriorityClass of one of the team's tiers: see the annotation {TIERS} of its namespace.",
    )
    stopped = f"namespaceObject.metadata.?annotations[?'{STOPPED_JOBS}'].orValue('').split(',')"
    yield (
        f"oldObject != null || !variables.parents.exists(parent, parent.uid in {stopped})",
        "The attempt that this pod belongs to has been stopped.",
    )
    hides_them = "!has(variable.valueFrom) && variable.?value.orValue('') in ['', 'none', 'void']"
    opens_devices = f"variable.name in {list(HOST_VARIABLES)} && !({hides_them})"
    sets_one = f"{_containers('object.spec')}.exists(c, c.?env.orValue([]).exists(variable, {opens_devices}))"
    yield (
        f"oldObject != null || !{sets_one}",
        f"{', '.join(HOST_VARIABLES)} would reach GPUs that the pod was not given.",
    )
    if with_kueue:
        waits = f"'{kueue.GATE}' in variables.gates || (oldObject != null && variables.gates == variables.oldGates)"
        yield f"!variables.gpu || variables.placed || {waits}", "A GPU pod must wait in Kueue until Fairway places it."
    else:
        yield (
            f"oldObject != null || !variables.gpu || (variables.placed && ('{GATE}' in variables.gates || {PORTAL}))",
            "In this cluster, GPU jobs are submitted through the Fairway portal or its API.",
        )
    yield (
        "oldObject == null || !variables.gpu || variables.gates == variables.oldGates || variables.trusted",
        "Only Fairway and Kueue lift the scheduling gates of a GPU pod.",
    )
    yield from ((f"{holds} || variables.trusted", message) for holds, message in _rules_for_teams(with_kueue))


def _job_variables() -> dict[str, str]:
    suspended = "{0}.spec.?suspend.orValue({0}.spec.?runPolicy.?suspend.orValue(false))"
    return {
        **_common_variables(),
        **_now_and_before("suspended", suspended, "false"),
        **_now_and_before("podLabels", "{}.spec.?template.?metadata.?labels.orValue({{}})", "{}"),
    }


def _job_rules(with_kueue: bool, gpu_resources: Sequence[str]) -> Iterator[Rule]:
    """Returns the validations of job objects, from which trusted accounts are exempt."""
    # Each kind keeps its pod templates in places of its own, so this reads the spec as text.
    now, before = (f"""'%s'.format([{each}.spec]).matches('{RUN}"?:')""" for each in ("object", "oldObject"))
    rules = [
        *_rules_for_teams(with_kueue),
        (f"!{now} || (oldObject != null && {before})", "Only Fairway sets its labels on a job's pods."),
        (_unchanged("podLabels", OUR_LABELS), "Only Fairway sets its labels on a job's pods."),
        (f"!('{OWNER}' in variables.oldLabels) || {KEEPS_SPEC}", "This job belongs to the portal."),
    ]
    if with_kueue:
        rules.append(("!variables.oldSuspended || variables.suspended", "Fairway starts this job when its turn comes."))
    else:
        # Its pods would be refused anyway, but only an event would say so.
        gpus = asks_for_gpus("object.spec.template.spec", gpu_resources)
        plain = f"oldObject != null || request.resource.group != 'batch' || !({gpus})"
        rules.append((plain, "In this cluster, GPU jobs are submitted through the Fairway portal or its API."))
    return ((f"({holds}) || variables.trusted", message) for holds, message in rules)


def _rules_for_teams(with_kueue: bool) -> Iterator[Rule]:
    """Yields the validations that pods and jobs share, which protect Fairway's and Kueue's metadata."""
    yield (
        f"({_unchanged('labels', OUR_LABELS)} && {_unchanged('annotations', OUR_ANNOTATIONS)})",
        f"Only Fairway sets or changes {', '.join(OUR_LABELS + OUR_ANNOTATIONS)}.",
    )
    if with_kueue:
        yield (
            f"oldObject == null || {_unchanged('labels', [kueue.QUEUE_LABEL], kueue.INTAKE_LOCAL_QUEUE)}",
            f"Once a job exists, Fairway chooses the queue: leave its label {kueue.QUEUE_LABEL} as it is.",
        )
        yield (
            f"({_unchanged('labels', KUEUE_BYPASSES)} && {_unchanged('annotations', KUEUE_BYPASSES)})",
            f"Fairway cannot schedule a job that has {' or '.join(KUEUE_BYPASSES)}.",
        )
        yield f"oldObject == null || {_unchanged('labels', KUEUE_LABELS)}", "Only Kueue changes its labels."
        yield "variables.parents == variables.oldParents", "Only its operator makes a pod or a job part of another."


def _common_variables() -> dict[str, str]:
    return {
        "trusted": TRUSTED,
        **_now_and_before(
            "parents", f"{{}}.metadata.?ownerReferences.orValue([]).filter(o, o.kind in {PARENTS})", "[]"
        ),
        **_now_and_before("labels", "{}.metadata.?labels.orValue({{}})", "{}"),
        **_now_and_before("annotations", "{}.metadata.?annotations.orValue({{}})", "{}"),
    }


def _now_and_before(name: str, expression: str, at_creation: str) -> dict[str, str]:
    """Returns two CEL variables, for an expression on the new object and on the old one."""
    before = f"oldObject == null ? {at_creation} : {expression.format('oldObject')}"
    return {name: expression.format("object"), _old(name): before}


def _old(name: str) -> str:
    return f"old{name[0].upper()}{name[1:]}"


def _unchanged(mapping: str, keys: Sequence[str], absent: str = "") -> str:
    """Returns an expression for whether these keys of a variable are the same as in the old object."""
    now, before = (f"variables.{name}[?key].orValue('{absent}')" for name in (mapping, _old(mapping)))
    return f"{list(keys)}.all(key, {now} == {before})"


def _containers(spec: str) -> str:
    return f"({spec}.containers + {spec}.?initContainers.orValue([]))"


def asks_for_gpus(spec: str, gpu_resources: Sequence[str]) -> str:
    """Returns an expression for whether a pod spec requests managed GPUs, or has a claim that may bring some."""
    return f"size({spec}.?resourceClaims.orValue([])) > 0 || {_containers(spec)}.exists(c, {has_gpus(gpu_resources)})"


def has_gpus(gpu_resources: Sequence[str]) -> str:
    """Returns an expression for whether the container `c` has a limit that `is_managed_gpu` would count."""
    names = sorted(gpu_resources)
    counts = f"(name in {names} || name.startsWith('{GPU_RESOURCE}') || name.startsWith('{MIG_PREFIX}'))"
    return f"c.?resources.?limits.orValue({{}}).exists(name, {counts} && string(c.resources.limits[name]) != '0')"


def resource_rule(group: str, resources: list[str], operations: Sequence[str] = ("CREATE", "UPDATE")) -> Manifest:
    scope = {"apiVersions": ["*"], "operations": list(operations), "scope": "Namespaced"}
    return {"apiGroups": [group], "resources": resources, **scope}


def policy(
    owner: str,
    subject: str,
    resources: list[Manifest],
    variables: Mapping[str, str],
    rules: Iterable[Rule],
    namespaces: Mapping[str, str],
) -> tuple[Manifest, Manifest]:
    """Returns a ValidatingAdmissionPolicy, and its binding to the namespaces that have these labels."""
    meta = metadata(owner, compose_name(owner, f"fairway-{subject}"))
    named = [{"name": name, "expression": expression} for name, expression in variables.items()]
    spec = {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": resources, **EVERYTHING},
        **({"variables": named} if named else {}),
        "validations": [{"expression": holds, "message": message, "reason": "Forbidden"} for holds, message in rules],
    }
    binding = {
        "policyName": meta["name"],
        "validationActions": ["Deny"],
        "matchResources": {**EVERYTHING, "namespaceSelector": {"matchLabels": dict(namespaces)}},
    }
    return (
        {"apiVersion": API_VERSION, "kind": "ValidatingAdmissionPolicy", "metadata": meta, "spec": spec},
        {"apiVersion": API_VERSION, "kind": "ValidatingAdmissionPolicyBinding", "metadata": meta, "spec": binding},
    )
