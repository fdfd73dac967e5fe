"""Getting a suspended Job through Kueue: it reserves the quota, Fairway answers its check, and it starts the Job."""

from contextlib import suppress
from datetime import UTC, datetime

from scheduling.clusters.kubernetes.api import WORKLOADS, Api, Conflict, NotFound, Refused
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.objects import belongs_to, condition
from scheduling.manifests.kueue import check_name, ready_check_status
from scheduling.manifests.names import Manifest

UNANSWERED = "Waiting for Kueue to admit the job."


def admit(api: Api, job: Manifest, config: KubernetesConfig) -> str:
    """Take the next step, and say what the Job now waits for. Raises Refused if Kueue will not have it."""
    candidates = api.list(WORKLOADS, job["metadata"]["namespace"])
    workload = next((found for found in candidates if belongs_to(found, job)), None)
    if workload is None:
        return UNANSWERED
    if not workload["spec"].get("active", True):
        raise Refused("The job's Workload was deactivated in Kueue.")

    now = datetime.now(UTC)
    if withheld := condition(workload, "QuotaReserved", "False"):
        message = f"Kueue withholds the quota: {withheld['message']}"
        waited = now - datetime.fromisoformat(withheld["lastTransitionTime"])
        if waited.total_seconds() < config.reservation_patience_s:
            return message
        # Left active, it could reserve quota later, when the engine has given the GPUs to another job.
        api.patch(workload, {"spec": {"active": False}})
        raise Refused(message)

    checks = {check["name"]: check["state"] for check in workload.get("status", {}).get("admissionChecks", ())}
    if condition(workload, "QuotaReserved") and checks.get(check_name(config.owner)) == "Pending":
        with suppress(Conflict, NotFound):  # Kueue wrote meanwhile; the next step looks again
            api.apply(ready_check_status(workload, config.owner, now), status=True)
    return UNANSWERED
