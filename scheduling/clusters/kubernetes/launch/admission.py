"""Getting a suspended job through Kueue: it reserves the quota, Fairway answers its check, and it starts the job."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from scheduling.clusters.kubernetes.adopt.pod_sets import get_orphaned_run
from scheduling.clusters.kubernetes.client.api import Api
from scheduling.clusters.kubernetes.client.connection import Conflict, NotFound, Refused
from scheduling.clusters.kubernetes.client.kinds import WORKLOADS
from scheduling.clusters.kubernetes.client.lister import Lister
from scheduling.clusters.kubernetes.client.objects import get_condition, get_label, get_transition_time, is_active
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.observe.runs import AWAITING_ADMISSION
from scheduling.manifests.names import run_name
from scheduling.manifests.tenancy.kueue import JOB_UID_LABEL, admission_check_name, ready_check_status
from scheduling.pods import Manifest


def admit(api: Api, job: Manifest, config: KubernetesConfig, lister: Lister) -> str:
    """Take the next step, and say what the Job now waits for. Raises Refused if Kueue will not have it."""
    workload = next(iter(lister.list_owned(WORKLOADS, job)), None)
    if workload is None:
        return AWAITING_ADMISSION
    if not is_active(workload):
        raise Refused("The job's Workload was deactivated in Kueue.")
    return answer_admission_check(api, workload, config)


def find_orphaned_workloads(workloads: Iterable[Manifest], owner: str) -> Iterator[tuple[Manifest, Manifest]]:
    """Those whose Job was deleted without them, each with a patch that names it again, so Kubernetes collects them."""
    for workload in workloads:
        if (run := get_orphaned_run(workload)) and run[0] == owner and (job_uid := get_label(workload, JOB_UID_LABEL)):
            job = {"apiVersion": "batch/v1", "kind": "Job", "name": run_name(*run), "uid": job_uid, "controller": True}
            yield workload, {"metadata": {"ownerReferences": [job]}}


def answer_admission_check(
    api: Api,
    workload: Manifest,
    config: KubernetesConfig,
    updates: Sequence[Manifest] = (),
    queued_at: datetime | None = None,
) -> str:
    """`queued_at` is when it left the intake, where it was refused quota for as long as it waited."""
    now = datetime.now(UTC)
    if withheld := get_condition(workload, "QuotaReserved", "False"):
        message = f"Kueue withholds the quota: {withheld['message']}"
        waited = now - max(filter(None, (get_transition_time(withheld), queued_at)))
        if waited.total_seconds() < config.reservation_timeout_s:
            return message
        # Left active, it could reserve quota later, when the engine has given the GPUs to another job.
        api.patch(workload, {"spec": {"active": False}})
        raise Refused(message)

    checks = {check["name"]: check["state"] for check in workload.get("status", {}).get("admissionChecks", ())}
    if get_condition(workload, "QuotaReserved") and checks.get(admission_check_name(config.owner)) == "Pending":
        with suppress(Conflict, NotFound):  # Kueue wrote meanwhile; the next step looks again
            api.apply(ready_check_status(workload, config.owner, now, updates), status=True)
    return AWAITING_ADMISSION
