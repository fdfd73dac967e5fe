"""The rules that a job must meet to be accepted: those of its team and tier, and that it could ever start."""

from datetime import datetime

from scheduling.engine.state.snapshot import Snapshot
from scheduling.models import Job
from scheduling.pods.requests import pod_requests
from scheduling.pods.sizing import PoolLayer, list_unset_resources
from scheduling.snapshot.feasibility import FeasibilityChecker, explain_never_fits, get_feasibility_checker
from scheduling.snapshot.pod_layers import container_defaults
from tenants.errors import Invalid, Refusal
from tenants.formats.units import format_bytes, format_cpu, format_duration


class NeverFits(Refusal):
    """The refusal of a job that could not start even in an empty cluster."""

    status = 422


def apply_rules(job: Job) -> None:
    """Checks a job against the rules of its cluster, team and tier. It gets the tier's time limit if it has none."""
    team, tier, levels = job.tenant, job.tier, job.cluster.levels
    if job.topology and job.topology["level"] not in levels:
        raise Invalid({"topology.level": f"The levels of {job.cluster} are: {', '.join(levels) or 'none'}."})
    if not team.may_use(tier.name):
        raise Invalid({"tier": f"{team} may use only these tiers: {', '.join(team.tiers)}."})
    if team.min_cpu_millis or team.min_memory_bytes:
        _check_minimums(job)
    if tier.max_run_s:
        job.time_limit_s = job.time_limit_s or tier.max_run_s
        if job.time_limit_s > tier.max_run_s:
            raise Invalid({"time_limit": f"Tier {tier} allows {format_duration(tier.max_run_s)} at most."})


def _check_minimums(job: Job) -> None:
    """Refuses a role that names less CPU or memory than its team's pods must have."""
    team = job.tenant
    for role in job.pod_sets():
        requests = pod_requests(role.template["spec"], container_defaults(team))
        unset = list_unset_resources(role.template, PoolLayer())
        prefix = f"roles.{role.name}." if job.roles else ""
        if "cpu" not in unset and requests["cpu"] < (least := team.min_cpu_millis or 0):
            raise Invalid({f"{prefix}cpu": f"A pod of {team} needs at least {format_cpu(least)} CPU."})
        if "memory" not in unset and requests["memory"] < (least := team.min_memory_bytes or 0):
            raise Invalid({f"{prefix}memory": f"A pod of {team} needs at least {format_bytes(least)}."})


def check_feasible(
    job: Job, now: datetime, largest: Snapshot | None = None, *, checker: FeasibilityChecker | None = None
) -> None:
    """Raises NeverFits for a job that could not start even in its cluster empty and fully scaled up.

    `largest` is a snapshot of that cluster, if the caller has one. Otherwise a cached checker is used.
    """
    if not job.cluster.is_managed:
        text = f"Fairway only observes {job.cluster}, so it starts no jobs there. An admin can change that."
        raise NeverFits("cluster_not_managed", text, field="pool")
    if largest:
        cause = explain_never_fits(job, largest)
    else:
        cause = (checker or get_feasibility_checker(job.cluster, now)).explain_never_fits(job)
    if cause:
        text, field = cause.text, _field_as_written(job, cause.field)
        if job.min_workers:
            text += f" That is at its smallest size, with {job.describe_workers(job.min_workers)}."
            field = "min_workers" if field == "workers" else field
        raise NeverFits(cause.code, text, field=field).relocate(job.places)


def _field_as_written(job: Job, field: str | None) -> str | None:
    """Returns the job's own field in place of `roles.NAME.FIELD`, if that role only inherits it."""
    name, _, own = (field or "").removeprefix("roles.").partition(".")
    entry = next((entry for entry in job.roles if entry["name"] == name and "template" not in entry), None)
    column = {"cpu": "cpu_millis", "memory": "memory_bytes"}.get(own, own)
    return own if entry and column not in entry and getattr(job, column, None) else field
