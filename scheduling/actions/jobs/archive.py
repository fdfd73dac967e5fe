"""Archiving the figures of finished jobs, and deleting the jobs themselves once they are old.

Each call does one batch in one transaction, so it can be killed at any point, or run by two workers at once.
"""

from collections import Counter
from datetime import datetime, timedelta
from uuid import uuid4

from django.db import transaction
from django.db.models import Exists, F, OuterRef, Q
from django.utils import timezone

from scheduling.models import ArchiveVolume, Attempt, CauseSpan, Job, Sweep
from scheduling.models.wait_cause import TRUSTED_FOR
from scheduling.reports.archive.extract import DEMANDS, RUNS, demands_of, runs_of, waits_of
from scheduling.reports.archive.selection import joined_waits
from scheduling.reports.archive.table import Table
from scheduling.reports.archive.volumes import LAYOUTS, packed, unpacked
from tenants.actions.audit import record
from tenants.actor import Actor

JOBS_A_VOLUME, JOBS_A_REMOVAL, SPANS_A_REMOVAL = 5000, 500, 5000
SETTLED_AFTER = TRUSTED_FOR  # until then, the recorded cause of a job's last wait can still change


def archive_jobs(*, actor: Actor) -> int:
    """Returns how many. It changes no figure, so it is not audited."""
    actor.require_admin()
    now = timezone.now()
    volume = ArchiveVolume.objects.order_by("pk").last()
    if volume is None or sum(volume.states.values()) >= JOBS_A_VOLUME:
        volume = ArchiveVolume(states={})
    due = Job.objects.filter(archived_at=None, finished_at__lte=now - SETTLED_AFTER).order_by("finished_at")
    room = JOBS_A_VOLUME - sum(volume.states.values())
    if not (batch := list(due.values_list("pk", "state", "submitted_at", "finished_at")[:room])):
        return 0
    ids, states, submissions, ends = zip(*batch, strict=True)
    jobs = Job.objects.filter(pk__in=ids)
    waits, causes = waits_of(jobs, now)
    tables = {"runs": runs_of(jobs), "waits": waits, "causes": causes, "demands": demands_of(jobs)}
    if volume.pk:
        tables, submissions, ends = _after(volume, tables), (volume.since, *submissions), (volume.until, *ends)
    values = {
        **{field: packed(LAYOUTS[field], table) for field, table in tables.items()},
        "stamp": uuid4(),
        "since": min(submissions),
        "until": max(ends),
        "states": Counter(volume.states) + Counter(states),
    }
    with transaction.atomic():
        unchanged = ArchiveVolume.objects.filter(pk=volume.pk, stamp=volume.stamp)
        is_written = unchanged.update(**values) if volume.pk else ArchiveVolume.objects.create(**values)
        if is_written and jobs.filter(archived_at=None).update(archived_at=now) == len(ids):
            return len(ids)
        transaction.set_rollback(True)  # another worker was quicker
        return 0


def remove_old_jobs(kept_for: timedelta, *, actor: Actor) -> int:
    """Deletes archived jobs that ended longer ago, with all that hangs on them. Returns how many.

    A sweep's jobs stay until all of them are that old. The audit log loses nothing.
    """
    actor.require_admin()
    before = timezone.now() - kept_for
    is_young = Q(archived_at=None) | Q(finished_at__gte=before)
    # The archive has yet to learn which team those attempts were stopped for.
    claimants = Attempt.objects.filter(job__archived_at=None).exclude(stopped_for=None).values("stopped_for")
    # The counters of /metrics must have seen each start and each end.
    untallied = Attempt.objects.filter(job=OuterRef("pk"), pk__gt=OuterRef("cluster__telemetry__tallied_to"))
    due = (
        Job.objects.filter(finished_at__lt=before, archived_at__isnull=False)
        .filter(~Exists(Job.objects.filter(is_young, sweep=OuterRef("sweep"))))
        .filter(~Exists(claimants.filter(stopped_for=OuterRef("pk"))))
        .filter(~Exists(untallied), archived_at__lte=F("cluster__telemetry__tried_at"))
    )
    if not (batch := list(due.order_by("finished_at").values_list("pk", "sweep", "finished_at")[:JOBS_A_REMOVAL])):
        return 0
    ids, sweeps, ends = zip(*batch, strict=True)
    with transaction.atomic():
        # A rerun takes this lock too, so it has either made its sweep young again or will find fewer jobs.
        locked = list(Sweep.objects.filter(pk__in=set(sweeps)).select_for_update().values_list("pk", flat=True))
        if removed := due.filter(pk__in=ids).only("pk").delete()[1].get(Job._meta.label, 0):
            Sweep.objects.filter(~Exists(Job.objects.filter(sweep=OuterRef("pk"))), pk__in=locked).only("pk").delete()
            touched = ArchiveVolume.objects.filter(since__lte=ends[-1], until__gte=ends[0])
            touched.exclude(removed_until__gte=ends[-1]).update(removed_until=ends[-1])
            record("history.remove", f"{removed:,} finished job{'s' * (removed != 1)}", actor=actor, note=_ended(ends))
    return removed


def remove_old_causes(kept_for: timedelta, *, actor: Actor) -> int:
    """Those that explain only waits that are archived with their causes. Returns how many."""
    actor.require_admin()
    unarchived = Job.objects.filter(archived_at=None, tenant=OuterRef("tenant"), submitted_at__lt=OuterRef("until"))
    due = CauseSpan.objects.filter(~Exists(unarchived), until__lt=timezone.now() - kept_for)
    return CauseSpan.objects.filter(pk__in=list(due.values_list("pk", flat=True)[:SPANS_A_REMOVAL])).delete()[0]


def _after(volume: ArchiveVolume, more: dict[str, Table]) -> dict[str, Table]:
    held = {field: unpacked(layout, getattr(volume, field)) for field, layout in LAYOUTS.items()}
    waits, causes = joined_waits([(tables["waits"], tables["causes"]) for tables in (held, more)])
    return {
        "runs": Table.joined(RUNS, [held["runs"], more["runs"]]),
        "demands": Table.joined(DEMANDS, [held["demands"], more["demands"]]),
        "waits": waits,
        "causes": causes,
    }


def _ended(ends: tuple[datetime, ...]) -> str:
    return f"They ended from {ends[0]:%Y-%m-%d %H:%M} to {ends[-1]:%Y-%m-%d %H:%M} UTC. Their usage still counts."
