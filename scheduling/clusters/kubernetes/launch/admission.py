"""Gets a suspended job admitted by Kueue.

Kueue reserves the quota, Fairway answers its admission check, and Kueue resumes the job.
"""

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
    """Takes the next step of a Job's admission, and returns what it now waits for.

    Raises Refused if Kueue will not admit it.
    """
    workload = next(iter(lister.list_owned(WORKLOADS, job)), None)
    if workload is None:
        return AWAITING_ADMISSION
    if not is_active(workload):
        raise Refused("The job's Workload was deactivated in Kueue.")
    return answer_admission_check(api, workload, config)


def find_orphaned_workloads(workloads: Iterable[Manifest], owner: str) -> Iterator[tuple[Manifest, Manifest]]:
    """Yields each Workload whose Job was deleted without it, with a patch that restores its owner reference.

    The garbage collector then deletes it.
    """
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
    """Sets Fairway's check to Ready once the Workload has its quota, and returns what it now waits for.

    Raises Refused if Kueue withholds the quota for too long. That time counts from `queued_at` at the earliest, since a
    job is refused quota for as long as it is in the intake queue.
    """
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
