"""The addresses at which a job's ports can be reached."""

from dataclasses import dataclass

from scheduling.manifests.names import service_name
from scheduling.models import Job

UNPRIVILEGED_FROM, LOCAL_OFFSET = 1024, 8000  # listening on a lower port takes root


@dataclass(frozen=True)
class PortAccess:
    """A job's Service addresses, and the `kubectl port-forward` command that reaches them from outside."""

    addresses: list[str]  # inside the cluster
    port_forward: str  # a shell command
    local_addresses: list[str]  # while `port_forward` runs


def get_port_access(job: Job) -> PortAccess | None:
    """Returns how to reach the job's ports, or None if it has none or has finished."""
    if not job.ports or job.is_finished:
        return None
    service, namespace = service_name(job.pk), job.tenant.namespace
    local = {port: port if port >= UNPRIVILEGED_FROM else port + LOCAL_OFFSET for port in job.ports}
    pairs = " ".join(f"{here}:{there}" for there, here in local.items())
    return PortAccess(
        addresses=[f"{service}.{namespace}.svc:{port}" for port in job.ports],
        port_forward=f"kubectl port-forward --namespace {namespace} service/{service} {pairs}",
        local_addresses=[f"localhost:{port}" for port in local.values()],
    )
