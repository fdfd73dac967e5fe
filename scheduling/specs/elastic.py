"""Checks that a job can run on fewer workers than it asks for."""

from scheduling.models import Job
from scheduling.pods.elastic import find_fixed_size
from scheduling.pods.kinds import JOB, POD, PYTORCH_JOB, job_kind
from tenants.errors import Invalid

ELASTIC_KINDS = (JOB, POD, PYTORCH_JOB)


def clean_min_workers(job: Job) -> int | None:
    """Returns the draft's `min_workers`, or None if it has only one size. Refuses a range that it cannot run in."""
    if job.min_workers in (None, job.workers):
        return None
    if problem := _find_problem(job, job.min_workers):
        raise Invalid({"min_workers": problem})
    return job.min_workers


def _find_problem(job: Job, fewest: int) -> str:
    roles = job.pod_sets()
    last, fixed = roles[-1], job.workers - roles[-1].workers
    if fewest > job.workers:
        return f"This cannot be more than workers, which is {job.workers:,}."
    if job.manifest and job_kind(job.manifest) not in ELASTIC_KINDS:
        return "Of manifests, only a Job, a single Pod or a PyTorchJob can be elastic."
    if not last.gpus:
        which = f"Only the last role changes size, and {last.name} has" if fixed else "This job has"
        return f"An elastic job changes its number of GPUs. {which} none."
    if fewest <= fixed:
        return f"This counts all roles. Only the last, {last.name}, changes size, so give at least {fixed + 1:,}."
    if job.manifest and job_kind(job.manifest) is PYTORCH_JOB:  # whose master joins the workers' group
        has_policy = job.manifest["spec"].get("elasticPolicy") is not None
        setting = find_fixed_size((role.template for role in roles), fewest, job.workers, has_rendezvous=has_policy)
    else:
        setting = find_fixed_size([last.template], fewest - fixed, last.workers)
    if setting:
        return f"The job sets {setting}, so it would hang at some sizes. Remove it: each attempt is told its size."
    return ""
