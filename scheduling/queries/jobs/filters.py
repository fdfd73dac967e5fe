"""The filters of a list of jobs. The page and the API each parse their own parameters, and both apply them here."""

from collections.abc import Mapping
from functools import reduce
from operator import or_
from typing import Any

from django.db.models import Q

from scheduling.models import Job
from scheduling.models.job import JobQuerySet
from tenants.actor import Actor
from tenants.models import Cluster, Tenant, Tier
from tenants.models.audit import actor_names_like

LOOKUPS = {
    "name": "name__iexact",
    "sweep": "sweep",
    "concurrency_group": "concurrency_group",
    "since": "submitted_at__gte",
    "until": "submitted_at__lt",
}
BY_NAME: dict[str, type[Tenant | Cluster | Tier]] = {"tenant": Tenant, "cluster": Cluster, "tier": Tier}
STATE_GROUPS = {"unfinished": Q(state__in=Job.UNFINISHED), "interrupted": Q(interruptions__gt=0)}


def filter_jobs(jobs: JobQuerySet, filters: Mapping[str, Any], actor: Actor) -> JobQuerySet:
    """Returns the jobs that match all of these validated filters. `state` and `label` are lists."""
    for name, value in filters.items():
        if name == "label":
            for label in value:
                jobs = jobs.labelled(*label.split("=", 1))
        else:
            jobs = jobs.filter(_condition(name, value, actor))
    return jobs


def _condition(name: str, value: Any, actor: Actor) -> Q:
    match name:
        case "state":
            groups = (STATE_GROUPS[state] for state in value if state in STATE_GROUPS)
            return reduce(or_, groups, Q(state__in=[state for state in value if state not in STATE_GROUPS]))
        case "tenant" | "cluster" | "tier":
            # By id: in a join on the name, PostgreSQL cannot tell a common value from a rare one.
            ids = BY_NAME[name].objects.filter(name=value.lower()).values_list("pk", flat=True)
            return Q(**{f"{name}__in": list(ids)})
        case "submitted_by":
            return Q(submitted_by__in=actor_names_like(value))
        case "owner":  # its only value is "me"
            return Q(owner=actor.user_id)
        case "q":  # the search box: part of the name, the submitter or the number
            number = value.removeprefix("#")
            by_number = Q(pk=int(number)) if number.isdecimal() else Q()
            return Q(name__icontains=value) | _condition("submitted_by", value, actor) | by_number
    return Q(**{LOOKUPS[name]: value})
