"""Finds a pool's grants: what its `pod` sets that Pod Security's `baseline` forbids.

No pod is validated here. The API server does that, with the policy that is built from these grants.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from scheduling.manifests.desired import DesiredTenant, Tenancy
from scheduling.pods import Manifest
from scheduling.pods.requests import MAIN_CONTAINER

BASELINE = "baseline"


@dataclass(frozen=True)
class Control:
    """A field that `baseline` limits, with the values that it allows. `[]` in the path stands for each item."""

    path: str
    allowed: str = ""  # with spaces between them

    def beyond_baseline(self, holder: Manifest) -> list[str]:
        """Returns `path=value` for each value in a pool's pod spec or container that `baseline` does not allow."""
        values: list[Any] = [holder]
        for key in self.path.split("."):
            values = [each[name] for each in values if isinstance(each, dict) and (name := key.rstrip("[]")) in each]
            values = [item for each in values if isinstance(each, list) for item in each] if "[]" in key else values
        texts = (value if isinstance(value, str) else json.dumps(value) for value in values)
        return [f"{self._name}={text}" for text in texts if text not in self._allowed]

    def expression(self, holder: str) -> str:
        """Returns a CEL expression that computes `beyond_baseline` for the pod that the API server is validating."""
        head, is_list, tail = self.path.partition("[]")
        found = f"{holder}.?{head.replace('.', '.?')}"
        items = f"{found}.orValue([])" if is_list else f"[{found}.orValue('')]"
        value = f"item{tail.replace('.', '.?')}.orValue('')" if tail else "item"
        return f"{items}.map(item, string({value})).map(v, !(v in {json.dumps(self._allowed)}), '{self._name}=' + v)"

    @property
    def _name(self) -> str:
        return self.path.replace("[]", "")

    @property
    def _allowed(self) -> list[str]:
        absent = [] if self.path.endswith("[]") else [""]
        return [*absent, *self.allowed.split()]


# As in k8s.io/pod-security-admission for Kubernetes 1.34. A test compares the policy's verdicts with the real ones.
COMMON_CONTROLS = (
    Control("securityContext.appArmorProfile.type", "RuntimeDefault Localhost"),
    Control("securityContext.seccompProfile.type", "RuntimeDefault Localhost"),
    Control("securityContext.seLinuxOptions.type", "container_t container_init_t container_kvm_t container_engine_t"),
    Control("securityContext.seLinuxOptions.user"),
    Control("securityContext.seLinuxOptions.role"),
    Control("securityContext.windowsOptions.hostProcess", "false"),
)
POD_CONTROLS = (
    *COMMON_CONTROLS,
    *(Control(name, "false") for name in ("hostNetwork", "hostPID", "hostIPC")),
    Control("volumes[].hostPath.path"),
    Control("volumes[].hostPath.type", "Directory File Socket CharDevice BlockDevice"),  # the others create the path
    Control(
        "securityContext.sysctls[].name",
        "kernel.shm_rmid_forced net.ipv4.ip_local_port_range net.ipv4.ip_local_reserved_ports "
        "net.ipv4.ip_unprivileged_port_start net.ipv4.ping_group_range net.ipv4.tcp_fin_timeout "
        "net.ipv4.tcp_keepalive_intvl net.ipv4.tcp_keepalive_probes net.ipv4.tcp_keepalive_time net.ipv4.tcp_rmem "
        "net.ipv4.tcp_syncookies net.ipv4.tcp_wmem",
    ),
)
HOST_PORTS = Control("ports[].hostPort", "0")
CONTAINER_CONTROLS = (
    *COMMON_CONTROLS,
    Control("securityContext.privileged", "false"),
    Control("securityContext.procMount", "Default"),
    Control(
        "securityContext.capabilities.add[]",
        "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE SETFCAP SETGID SETPCAP SETUID "
        "SYS_CHROOT",
    ),
    *(
        Control(f"{handler}.{action}.host")
        for handler in ("livenessProbe", "readinessProbe", "startupProbe", "lifecycle.postStart", "lifecycle.preStop")
        for action in ("httpGet", "tcpSocket")
    ),
)
THE_POD = "(pod)"  # in place of a container's name


def find_grants(pod: Manifest, *, to_kubectl: bool = False) -> dict[str, list[str]]:
    """Returns what a pool's `pod` sets that `baseline` forbids, for the pod and by the name of each container.

    The author of a job made with kubectl writes every container and variable. So such a job gets nothing that is meant
    for one of the pool's own containers, nor a mount whose path depends on a variable.
    """
    spec = pod.get("spec", {})
    paths = {
        volume["name"]: volume["hostPath"].get("path") for volume in spec.get("volumes", ()) if "hostPath" in volume
    }
    granted = {THE_POD: [text for control in POD_CONTROLS for text in control.beyond_baseline(spec)]}
    for container in (*spec.get("containers", ()), *spec.get("initContainers", ())):
        if container["name"] == MAIN_CONTAINER or not to_kubectl:
            mounts = [m for m in container.get("volumeMounts", ()) if not (to_kubectl and m.get("subPathExpr"))]
            granted[container["name"]] = [
                *(text for control in (*CONTAINER_CONTROLS, HOST_PORTS) for text in control.beyond_baseline(container)),
                *(text for m in mounts if m.get("name") in paths for text in _list_allowed_mounts(paths[m["name"]], m)),
            ]
    return {holder: texts for holder, texts in granted.items() if texts}


def list_granting_pools(tenant: DesiredTenant, tenancy: Tenancy) -> list[str]:
    """Returns the team's pools whose workers its namespace's Pod Security level would refuse."""
    if not tenant.namespace or tenant.rules.pod_security != BASELINE:
        return []
    held = (pool for pool in tenancy.pools if pool.name in tenant.shares and tenant.shares[pool.name].limit != 0)
    return [pool.name for pool in held if find_grants(pool.pod)]


def _list_allowed_mounts(path: str, mount: Manifest) -> Iterator[str]:
    """Yields the granted mount of a host path, and each more restricted form of it, as the policy writes them."""
    below = "".join(f", {key} {mount[key]}" for key in ("subPath", "subPathExpr") if mount.get(key))
    for access in ("read-only",) if mount.get("readOnly") else ("read-only", "writable"):
        for propagation in dict.fromkeys(("None", mount.get("mountPropagation") or "None")):
            yield f"hostPath {json.dumps(path, ensure_ascii=False)} {access}, propagation {propagation}{below}"
