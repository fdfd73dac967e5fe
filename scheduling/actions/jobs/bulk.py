"""Submits many different jobs of one team in one request, all or nothing."""

import hashlib
from collections.abc import Mapping
from typing import Any

from django.db import transaction

from scheduling.actions.jobs.conflicts import list_replaced_jobs
from scheduling.actions.jobs.drafts import Drafter
from scheduling.actions.jobs.idempotency import IdempotencyKey
from scheduling.actions.jobs.submit import lock_team, save_jobs
from scheduling.models import Job
from scheduling.specs.sweeps import BulkSpec
from tenants.actor import Actor
from tenants.errors import Invalid, Refusal
from tenants.specs.base import validated


class JobsRefused(Refusal):
    """The errors of a bulk submission, each under its job's index. It has the status and code of the first."""

    def __init__(self, refusals: Mapping[int, Refusal]) -> None:
        first, *_ = placed = [refusal.nest_under(f"jobs.{index}") for index, refusal in refusals.items()]
        super().__init__(first.code, first.detail, field=first.field)
        self.status = first.status
        self.problems = {path: text for refusal in placed for path, text in refusal.problems.items()}
        self.lines = {path: line for refusal in placed for path, line in refusal.lines.items()}


def submit_jobs(values: Any, *, actor: Actor, idempotency_key: str = "") -> tuple[list[Job], bool]:
    """Returns the jobs in their order, and whether they are new. A repeat under one key returns the first request's."""
    key = IdempotencyKey.for_request(idempotency_key, values)
    if first := key.find_first(Job, actor):  # before drafting, which can take seconds
        # The key may be that of a single job, whose body is no bulk.
        return _list_bulk_jobs(first, len(validated(BulkSpec(data=values))["jobs"])), False
    drafter = Drafter(actor)
    jobs, refusals = _draft_each(values, drafter)
    drafts = _check_each(drafter, jobs, refusals)
    if key.value:
        for index, job in jobs.items():
            job.idempotency_key, job.fingerprint = _key_at(index, key.value), key.fingerprint
    with transaction.atomic():
        lock_team(drafts[0].tenant)
        if first := key.find_first(Job, actor, drafts[0].tenant):
            return _list_bulk_jobs(first, len(drafts)), False
        save_jobs(drafts, actor)
    return drafts, True


def dry_run_jobs(values: Any, *, actor: Actor) -> list[Job]:
    """Checks the jobs as a submission would, saves nothing, and returns the jobs that they would replace."""
    drafter = Drafter(actor)
    return list_replaced_jobs(_check_each(drafter, *_draft_each(values, drafter)), actor)


def _draft_each(values: Any, drafter: Drafter) -> tuple[dict[int, Job], dict[int, Refusal]]:
    """Returns the drafts and the refusals, both by the job's index in the request."""
    options: dict[int, list[Job]] = {}
    refusals: dict[int, Refusal] = {}
    groups: dict[str, int] = {}
    for index, written in enumerate(validated(BulkSpec(data=values))["jobs"]):
        try:
            job, *_ = drafts = drafter.draft_in_each_cluster(written)
            if job.tenant != (team := next(iter(options.values()), drafts)[0].tenant):
                raise Invalid({"tenant": f"Jobs that are submitted together belong to one team, here {team}."})
            if job.concurrency_group and (twin := groups.setdefault(job.concurrency_group, index)) != index:
                raise Invalid({"concurrency_group": f"This would at once replace the job at index {twin}."})
            options[index] = drafts
        except Refusal as refusal:
            refusals[index] = refusal
    return dict(zip(options, drafter.choose(list(options.values())), strict=True)), refusals


def _check_each(drafter: Drafter, jobs: Mapping[int, Job], refusals: dict[int, Refusal]) -> list[Job]:
    """Returns the drafts if each could start. Otherwise raises JobsRefused, with the refusals found earlier too."""
    for index, job in jobs.items():
        try:
            drafter.check(job)
        except Refusal as refusal:
            refusals[index] = refusal
    if refusals:
        raise JobsRefused(dict(sorted(refusals.items())))
    return list(jobs.values())


def _key_at(index: int, key: str) -> str:
    """Returns the idempotency key that is stored with the job at this index.

    The first job has the request's key. The others' keys contain a line break, so they cannot collide with any
    client's.
    """
    return f"{hashlib.sha256(key.encode()).hexdigest()}\n{index}" if index else key


def _list_bulk_jobs(first: Job, count: int) -> list[Job]:
    """Returns the jobs of the earlier request that began with `first`."""
    made = first.tenant.jobs.whole().filter(
        idempotency_key__in=[_key_at(at, first.idempotency_key) for at in range(count)]
    )
    return list(made.exclude(idempotency_key="").select_related("cluster", "tier").order_by("pk"))
