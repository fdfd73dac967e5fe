"""Pod Security's `baseline` as an admission policy that excepts what a pool's `pod` grants.

Pod Security has no exemption for one field. So a namespace whose team may use such a pool stops enforcing `baseline`,
and this policy enforces it instead.
"""

import json
from collections.abc import Iterator, Mapping, Sequence

from scheduling.manifests.desired import Tenancy
from scheduling.manifests.names import GATE, GRANT, GRANTS, OWNER, POD_SECURITY, PREFIX, compose_name
from scheduling.manifests.tenancy.grants import (
    BASELINE,
    CONTAINER_CONTROLS,
    HOST_PORTS,
    POD_CONTROLS,
    THE_POD,
    find_grants,
    list_granting_pools,
)
from scheduling.manifests.tenancy.policies import TRUSTED, asks_for_gpus, has_gpus, policy, resource_rule
from scheduling.pods import Manifest
from scheduling.pods.requests import MAIN_CONTAINER
from tenants.formats.labels import HOSTNAME

PROBE = "fairway-pod-security-probe"  # a Secret that the policy refuses, to show that it is in force
RAY_INIT_CONTAINER = "wait-gcs-ready"  # KubeRay adds it to a worker, with that worker's mounts and security context
APPARMOR_ANNOTATION = "container.apparmor.security.beta.kubernetes.io/"


def pod_security_manifests(tenancy: Tenancy, owner: str) -> Iterator[Manifest]:
    """Yields the policies and bindings that stand in for `baseline`, if any team has a pool that needs them."""
    used = {name for tenant in tenancy.tenants for name in list_granting_pools(tenant, tenancy)}
    pods = {pool.name: pool.pod for pool in tenancy.pools if pool.name in used}
    namespaces = {OWNER: owner, POD_SECURITY: BASELINE}
    if own := sorted({name for pod in pods.values() for name in find_grants(pod)} - {THE_POD, MAIN_CONTAINER}):
        rule = f"!(object.?container.orValue('') in {json.dumps(own)}) || ({TRUSTED})"
        message = "This container is the pool's own, and has rights that the team does not."
        connections = resource_rule("", ["pods/exec", "pods/attach"], ["CONNECT"])
        yield from policy(owner, "pool-containers", [connections], {}, [(rule, message)], namespaces)
    if not pods:
        return
    variables = _variables(pods, tenancy.gpu_resources)
    writes = resource_rule("", ["pods", "pods/ephemeralcontainers"])
    probe = resource_rule("", ["secrets"], ["CREATE"]) | {"resourceNames": [PROBE]}
    rules = [
        ("request.kind.kind == 'Pod'", f"In force: {compose_name(owner, 'version', json.dumps(variables))}."),
        ("size(variables.refused) == 0", "This pod violates PodSecurity baseline."),
    ]
    guard, binding = policy(owner, "pod-security", [writes, probe], variables, rules, namespaces)
    guard["spec"]["validations"][-1]["messageExpression"] = (
        """'it violates PodSecurity "baseline:latest", and its pool does not grant: ' + variables.refused.join('; ')"""
    )
    # Like Pod Security, it checks an update only if that changes an image or adds an ephemeral container.
    now, before = (f"{_containers(f'{pod}.spec')}.map(c, c.?image.orValue(''))" for pod in ("object", "oldObject"))
    guard["spec"]["matchConditions"] = [
        {"name": "significant", "expression": f"oldObject == null || {now} != {before}"}
    ]
    yield from (guard, binding)


def get_probe_message(manifests: Sequence[Manifest], owner: str) -> str:
    """Returns what the policy among these manifests says when it refuses the probe."""
    name = compose_name(owner, "fairway-pod-security")
    return str(next(m for m in manifests if m["metadata"]["name"] == name)["spec"]["validations"][0]["message"])


def _mounts(granted: str) -> str:
    """Returns an expression for the container's mounts of host paths that are not granted."""
    path = "variables.hostPaths.filter(v, v.name == m.name)[0].hostPath.path"
    access = "(m.?readOnly.orValue(false) ? ' read-only' : ' writable')"
    whole = f"'hostPath ' + strings.quote({path}) + {access} + ', propagation ' + m.?mountPropagation.orValue('None')"
    below = " + ".join(f"(has(m.{key}) ? ', {key} ' + m.{key} : '')" for key in ("subPath", "subPathExpr"))
    mounts = "c.?volumeMounts.orValue([]).filter(m, variables.hostPaths.exists(v, v.name == m.name))"
    return f"{mounts}.map(m, !({whole} in {granted}), {whole} + {below})"  # a grant of the whole covers each part


def _variables(pods: Mapping[str, Manifest], gpu_resources: Sequence[str]) -> dict[str, str]:
    """Returns the policy's CEL variables. The last, `refused`, lists the pod's violations that no grant excuses."""

    def by_pool(*, to_kubectl: bool) -> str:
        grants = {name: find_grants(pod, to_kubectl=to_kubectl) for name, pod in sorted(pods.items())}
        return f"dyn({json.dumps({name: found for name, found in grants.items() if found}, ensure_ascii=False)})"

    # No team can write the label, on a pod or on anything that makes pods: see the policy for grants.
    is_placed = (
        f"object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == '{GATE}') || "
        f"object.spec.?nodeSelector.orValue({{}}).exists(key, key == '{HOSTNAME}' || key.startsWith('run.{PREFIX}'))"
    )
    is_eligible = (
        f"oldObject == null && ({asks_for_gpus('object.spec', gpu_resources)}) && ({is_placed}) && "
        f"variables.pool in namespaceObject.metadata.?annotations[?'{GRANTS}'].orValue('').split(',')"
    )
    is_portals = f"object.metadata.?labels[?'{OWNER}'].hasValue()"
    grants = f"({is_portals} ? {by_pool(to_kubectl=False)} : {by_pool(to_kubectl=True)})[?variables.pool]"
    is_worker = f"{has_gpus(gpu_resources)} || c.?resources.?claims.hasValue() || c.name == '{RAY_INIT_CONTAINER}'"
    granted = (
        f"(({is_worker} ? variables.grants[?'{MAIN_CONTAINER}'].orValue([]) : []) + "
        f"(c.name != '{MAIN_CONTAINER}' ? variables.grants[?c.name].orValue([]) : []))"
    )
    of_container = [
        *(control.expression("c") for control in CONTAINER_CONTROLS),
        f"(has(object.spec.hostNetwork) ? [] : {HOST_PORTS.expression('c')})",  # there each port is the host's
        _mounts(granted),
    ]
    profile = "object.metadata.annotations[key]"
    is_confined = f"{profile} in ['', 'runtime/default'] || {profile}.startsWith('localhost/')"
    of_pod = [
        *(control.expression("object.spec") for control in POD_CONTROLS),
        f"object.metadata.?annotations.orValue({{}})"
        f".map(key, key.startsWith('{APPARMOR_ANNOTATION}') && !({is_confined}), key + '=' + {profile})",
    ]
    return {
        "pool": f"object.metadata.?labels[?'{GRANT}'].orValue('')",
        "grants": f"{is_eligible} ? {grants}.orValue(dyn({{}})) : dyn({{}})",
        "hostPaths": "object.spec.?volumes.orValue([]).filter(v, has(v.hostPath))",
        "ofPod": f"({' + '.join(of_pod)}).filter(text, !(text in variables.grants[?'{THE_POD}'].orValue([])))",
        "ofContainers": (
            f"{_containers('object.spec')}.map(c, ({' + '.join(of_container)})"
            f".map(text, !(text in {granted}), text + ' in the container ' + c.name).join('; '))"
        ),
        "refused": "variables.ofPod + variables.ofContainers.filter(text, text != '')",
    }


def _containers(spec: str) -> str:
    return f"({spec}.containers + {spec}.?initContainers.orValue([]) + {spec}.?ephemeralContainers.orValue([]))"
