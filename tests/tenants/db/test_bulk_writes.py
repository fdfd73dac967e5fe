"""PostgreSQL is sent many rows in its own way, so these run on both databases, against Django's own writes."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest
from django.db import DatabaseError, transaction
from django.forms import model_to_dict

from scheduling.actions.jobs.submit import draft_job
from scheduling.models import Job
from tenants.db.bulk_writes import insert_all, update_all
from tenants.models import AuditEntry

pytestmark = pytest.mark.races

TEXT = 'it\'s "100%" \\u0041 %s $1 \n\t{null} 模型 🙂'
MOMENT = datetime(2026, 3, 29, 1, 2, 3, 456789, UTC)
VALUES = {
    "name": TEXT,
    "message": "null",
    "state": Job.State.FAILED,
    "env": {TEXT: TEXT, "none": None, "number": "1"},
    "command": [],
    "source": "only text",
    "topology": None,
    "memory_bytes": 2**62 + 1,
    "save_s": 0.1 + 0.2,
    "restore_s": 1e-7,
    "exclusive": True,
    "finished_at": MOMENT,
}


def draft(world, **values):
    job = draft_job({"name": "train", "image": "train:1", "gpus": 1}, actor=world.actor("member"))
    vars(job).update(values)
    return job


def stored(row):
    return model_to_dict(type(row).objects.get(pk=row.pk), exclude=["id"])


def test_rows_are_inserted_as_django_would_save_them(world):
    usual, jobs = draft(world, **VALUES), [draft(world, **VALUES), *(draft(world, name=str(n)) for n in range(40))]
    usual.save()

    insert_all(jobs)

    assert stored(jobs[0]) == stored(usual)
    assert Job.objects.filter(topology__isnull=True).count() == 42
    assert [stored(job)["name"] for job in jobs] == [job.name for job in jobs]


def test_a_field_s_own_encoder_is_used(world):
    usual, entry = (AuditEntry(action="quota.update", new={"at": MOMENT, "rate": Decimal("2.50")}) for _ in range(2))
    usual.save()

    insert_all([entry])

    assert stored(entry) == stored(usual)


def test_only_the_named_fields_of_the_given_rows_are_updated(world):
    usual, job, other, untouched = (world.submit(topology={"level": "rack"}) for _ in range(4))
    before = stored(untouched)
    for each in (usual, job):
        vars(each).update(VALUES)
    usual.save()
    job.retries, other.name = 7, "other"

    update_all([job, other], [*VALUES, "_state"])

    assert stored(job) == stored(usual)
    assert (stored(other), stored(untouched)) == (before | {"name": "other"}, before)


def test_one_bad_row_stores_none(world):
    with pytest.raises(DatabaseError), transaction.atomic():
        insert_all([draft(world), draft(world, gpus=-1)])

    assert not Job.objects.exists()
