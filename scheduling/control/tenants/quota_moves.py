"""Moves quota between two teams and, if asked, drains the jobs that are on it. The page and the API share this."""

from dataclasses import replace
from functools import partial
from typing import Any

from django.db import transaction

from scheduling.actions.tenants.drains import drain_jobs
from scheduling.queries.quotas.exposure import Exposure
from scheduling.queries.quotas.previews import Preview, preview_change
from tenants.actions.quotas.moves import shift_quota
from tenants.actor import Actor
from tenants.errors import Conflict
from tenants.specs.base import validated
from tenants.specs.moves import DRAIN, QuotaMoveSpec


def move_quota(values: Any, *, actor: Actor, dry_run: bool = False) -> Preview:
    """Moves the quota, unless this is a dry run, and returns the move's effects on running jobs."""
    actor.require_admin()
    move = validated(QuotaMoveSpec(data=values))
    giver, taker, pool, gpus = move["giver"], move["taker"], move["pool"], move["gpus"]
    shift = partial(shift_quota, giver, taker, pool, gpus, move["note"], actor=actor)
    preview = preview_change(shift, actor=actor)
    if move["running_jobs"] == DRAIN:
        if not pool.cluster.is_managed:
            raise Conflict("not_managed", f"Fairway stops no job in {pool.cluster}.", field="running_jobs")
        preview = replace(
            preview, drained=_choose_jobs_to_drain([e for e in preview.exposed if e.job.tenant == giver], gpus)
        )
    if not dry_run:
        with transaction.atomic():
            shift()
            drain_jobs(preview.drained, f"Drained: its team's quota in {pool} went down by {gpus}.", actor=actor)
    return preview


def _choose_jobs_to_drain(exposed: list[Exposure], moved: int) -> list[int]:
    """Returns the cheapest jobs that free the moved GPUs, as far as the team was using them, and no others.

    A job that cannot be preempted, or that nothing could start again, is left to be reclaimed.
    """
    owed = min(moved, exposed[0].team_borrows) if exposed else 0
    chosen = []
    for exposure in exposed:
        if owed > 0 and exposure.job.tier.preemptible and not exposure.job.is_bare_pod:
            chosen.append(exposure)
            owed -= exposure.gpus
    for exposure in chosen[::-1]:
        if owed + exposure.gpus <= 0:
            chosen.remove(exposure)
            owed += exposure.gpus
    return [exposure.job.pk for exposure in chosen]
