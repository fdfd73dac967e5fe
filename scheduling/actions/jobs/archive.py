"""Archives the figures of finished jobs, and deletes the jobs themselves once they are old.

Each call does one batch in one transaction, so it can be killed at any point, or run by two workers at once.
"""

from collections import Counter
from datetime import datetime, timedelta
from uuid import uuid4

from django.db import transaction
from django.db.models import Exists, F, OuterRef, Q
from django.utils import timezone

from scheduling.models import ArchiveVolume, Attempt, CauseSpan, Job, Sweep
from scheduling.models.history import TRUSTED_FOR
from scheduling.reports.archive.extract import extract_demands, extract_runs, extract_waits
from scheduling.reports.archive.tables import concat_tables
from scheduling.reports.archive.volumes import decode_table, encode_table
from tenants.actions.audit import record
from tenants.actor import Actor

JOBS_PER_VOLUME, JOBS_PER_REMOVAL, SPANS_PER_REMOVAL = 5000, 500, 5000
SETTLED_AFTER = TRUSTED_FOR  # until then, the recorded cause of a job's last wait can still change


def archive_jobs(*, actor: Actor) -> int:
    """Adds a batch of finished jobs to the last volume, or to a new one if that is full. Returns how many.

    Archiving changes no figure, so it is not audited.
    """
    actor.require_admin()
    now = timezone.now()
    volume = ArchiveVolume.objects.order_by("pk").last()
    if volume is None or sum(volume.states.values()) >= JOBS_PER_VOLUME:
        volume = ArchiveVolume(states={})
    due = Job.objects.filter(archived_at=None, finished_at__lte=now - SETTLED_AFTER).order_by("finished_at")
    room = JOBS_PER_VOLUME - sum(volume.states.values())
    if not (batch := list(due.values_list("pk", "state", "submitted_at", "finished_at")[:room])):
        return 0
    ids, states, submissions, ends = zip(*batch, strict=True)
    jobs = Job.objects.filter(pk__in=ids)
    tables = extract_runs(jobs) | extract_waits(jobs, now) | extract_demands(jobs)
    if volume.pk:
        stored = {name: decode_table(name, bytes(getattr(volume, name))) for name in tables}
        tables, submissions, ends = concat_tables([stored, tables]), (volume.since, *submissions), (volume.until, *ends)
    values = {
        **{name: encode_table(table) for name, table in tables.items()},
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


def remove_old_jobs(retention: timedelta, *, actor: Actor) -> int:
    """Deletes a batch of archived jobs that are past the retention, with their related rows. Returns how many.

    A sweep's jobs stay until all of them are that old. The audit log loses nothing.
    """
    actor.require_admin()
    before = timezone.now() - retention
    is_young = Q(archived_at=None) | Q(finished_at__gte=before)
    # A preemptor stays until its victims are archived, which records the team that they were preempted for.
    preemptors = Attempt.objects.filter(job__archived_at=None).exclude(stopped_for=None).values("stopped_for")
    # The counters of /metrics must have seen each start and each end.
    untallied = Attempt.objects.filter(job=OuterRef("pk"), pk__gt=OuterRef("cluster__telemetry__tallied_to"))
    due = (
        Job.objects.filter(finished_at__lt=before, archived_at__isnull=False)
        .filter(~Exists(Job.objects.filter(is_young, sweep=OuterRef("sweep"))))
        .filter(~Exists(preemptors.filter(stopped_for=OuterRef("pk"))))
        .filter(~Exists(untallied), archived_at__lte=F("cluster__telemetry__tried_at"))
    )
    if not (batch := list(due.order_by("finished_at").values_list("pk", "sweep", "finished_at")[:JOBS_PER_REMOVAL])):
        return 0
    ids, sweeps, ends = zip(*batch, strict=True)
    with transaction.atomic():
        # A rerun takes this lock too, so it has either made its sweep young again or will find fewer jobs.
        locked = list(Sweep.objects.filter(pk__in=set(sweeps)).select_for_update().values_list("pk", flat=True))
        if removed := due.filter(pk__in=ids).only("pk").delete()[1].get(Job._meta.label, 0):
            Sweep.objects.filter(~Exists(Job.objects.filter(sweep=OuterRef("pk"))), pk__in=locked).only("pk").delete()
            touched = ArchiveVolume.objects.filter(since__lte=ends[-1], until__gte=ends[0])
            touched.exclude(removed_until__gte=ends[-1]).update(removed_until=ends[-1])
            record(
                "history.remove",
                f"{removed:,} finished job{'s' * (removed != 1)}",
                actor=actor,
                note=_describe_removal(ends),
            )
    return removed


def remove_old_causes(retention: timedelta, *, actor: Actor) -> int:
    """Deletes a batch of recorded wait causes that are past the retention and already archived. Returns how many."""
    actor.require_admin()
    unarchived = Job.objects.filter(archived_at=None, tenant=OuterRef("tenant"), submitted_at__lt=OuterRef("until"))
    due = CauseSpan.objects.filter(~Exists(unarchived), until__lt=timezone.now() - retention)
    return CauseSpan.objects.filter(pk__in=list(due.values_list("pk", flat=True)[:SPANS_PER_REMOVAL])).delete()[0]


def _describe_removal(ends: tuple[datetime, ...]) -> str:
    return f"They ended from {ends[0]:%Y-%m-%d %H:%M} to {ends[-1]:%Y-%m-%d %H:%M} UTC. Their usage still counts."
