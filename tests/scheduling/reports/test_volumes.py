"""A volume of the archive opens in every later version, and in no earlier one."""

from io import BytesIO
from uuid import uuid4

import numpy as np
import polars as pl
import pytest
from django.test import Client

from scheduling.actions.jobs.archive import archive_jobs
from scheduling.actions.jobs.cancel import cancel_job
from scheduling.models import ArchiveVolume
from scheduling.reports.archive import volumes
from scheduling.reports.archive.tables import SCHEMAS
from scheduling.reports.archive.volumes import decode_table, encode_table, volume_cache
from scheduling.reports.usage import measure_usage
from scheduling.reports.waits import measure_waits
from tenants.actor import SCHEDULER
from tenants.errors import Conflict
from tests.support.usage_records import at

PERSON = "zoë/模型"


def to_npz(version, **columns):
    """Returns a table as formats 1 to 3 stored it: names as indexes, and numbers in their narrowest type."""
    arrays = {"format_version": np.array(version)} if version > 1 else {}
    for name, values in columns.items():
        if name in ("pool", "person", "tier", "stop", "cause", "wanted"):
            arrays[f"{name}_names"], values = np.unique(np.array(values, str), return_inverse=True)
        elif name in ("since", "until"):
            values = [at(hour).timestamp() * 1e6 for hour in values]
        array = np.array(values)
        arrays[name] = array.astype(np.min_scalar_type(array.max())) if array.dtype.kind == "i" else array
    file = BytesIO()
    np.savez_compressed(file, **arrays)
    return file.getvalue()


def store_npz_volume(records, version):
    """Stores one job of 4 GPUs that waits for quota up to hour 1, and runs in a100 until it is preempted at hour 3."""
    job = {"job": [2**53 + 1], "team": [records.tenant("vision").pk], "pool": ["a100"]}
    labels = {"person": [PERSON], "tier": ["training"], "units": [4 * 2**20]}
    wanted = {"wanted": ["h100"]} if version == 3 else {}
    ending = {"stop": ["reclaim"], "is_preempted": [True], "claimant": [0], "lost_s": np.float32([1800])}
    held = {"gpus": np.float32([4]), "cpu_millis": np.float32([1000]), "memory_bytes": np.float32([2**30])}
    return ArchiveVolume.objects.create(
        stamp=uuid4(),
        since=at(0),
        until=at(3),
        states={"cancelled": 1},
        runs=to_npz(version, **job, since=[1], until=[3], **labels, **ending, **held),
        waits=to_npz(version, **job, since=[0], until=[1], **labels, is_resume=[False], is_started=[True], **wanted),
        causes=to_npz(version, wait=[0], cause=["quota"], since=[0.25], until=[1]),
        demands=to_npz(version, **job, since=[0], until=[3], gpus=held["gpus"], **(wanted and {"wanted": [""]})),
    )


def read_tables(volume):
    volume.refresh_from_db()
    return {name: decode_table(name, bytes(getattr(volume, name))) for name in SCHEMAS}


@pytest.mark.parametrize(("version", "requested_pool"), [(1, "a100"), (2, "a100"), (3, "h100")])
def test_a_volume_in_an_earlier_format_is_read_whole(records, version, requested_pool):
    tables = read_tables(store_npz_volume(records, version))

    job, labels = (2**53 + 1, records.tenant("vision").pk, "a100"), (PERSON, "training", 4 * 2**20)
    assert {name: table.schema for name, table in tables.items()} == SCHEMAS
    assert {name: table.rows() for name, table in tables.items()} == {
        "runs": [(*job, at(1), at(3), *labels, "reclaim", True, 0, 1800, 4, 1000, 2**30)],
        "waits": [(*job, at(0), at(1), *labels, False, True, requested_pool)],
        "causes": [(0, "quota", at(0.25), at(1))],
        "demands": [(*job, at(0), at(3), 4, "a100")],
    }


def test_jobs_are_added_to_a_volume_in_an_earlier_format(records):
    volume = store_npz_volume(records, 3)
    records.ran(5, 6, gpus=2, job=records.job(4, finished=6))
    records.clock.now, scope = at(8), records.scope(0, 8)
    before = measure_usage(scope).total, list(measure_waits(scope).each)

    assert archive_jobs(actor=SCHEDULER) == 1

    assert (before[0].billed, [wait.causes["quota"] for wait in before[1]]) == (8, [0, 0.75])
    assert len(read_tables(volume)["runs"]) == 2
    assert (measure_usage(scope).total, list(measure_waits(scope).each)) == before


@pytest.mark.parametrize("name", SCHEMAS)
def test_an_empty_table_keeps_its_columns_in_every_format(name):
    schema, npz = SCHEMAS[name], BytesIO()
    names = {f"{column}_names": np.array([], str) for column, dtype in schema.items() if dtype == pl.Categorical}
    np.savez(npz, **dict.fromkeys(schema, np.array([], np.uint8)), **names)
    for content in (npz.getvalue(), encode_table(schema.to_frame())):
        assert decode_table(name, content).schema == schema


def test_the_cache_drops_the_least_recently_read_volume_when_it_is_full(
    records, monkeypatch, django_assert_num_queries
):
    def read(volume):
        return volume_cache.read(volume.pk, volume.stamp, ("runs",))

    first, second, third = (store_npz_volume(records, 3) for _ in range(3))
    volume_cache.clear()
    monkeypatch.setattr(volumes, "MAX_CACHED_BYTES", 2 * read(first).size_bytes)
    for volume, queries in ((second, 1), (first, 0), (third, 1), (first, 0), (second, 1)):
        with django_assert_num_queries(queries):
            read(volume)


def test_a_volume_from_a_newer_version_is_neither_read_nor_added_to(world, monkeypatch):
    def finish_a_job():
        job = world.submit()
        world.run_for(3)
        cancel_job(job, actor=SCHEDULER)
        world.run_for(1200, step=300)

    finish_a_job()
    with monkeypatch.context() as newer:
        newer.setattr(volumes, "FORMAT_VERSION", 99)
        assert archive_jobs(actor=SCHEDULER) == 1

    answer = Client(headers={"Authorization": f"Bearer {world.token('admin')}"}).get("/api/v1/usage/")
    assert (answer.status_code, answer.json()["code"]) == (409, "newer_version")
    assert "format 99, from a newer Fairway" in answer.json()["detail"]
    world.clock.advance(minutes=-10)
    cancel_job(world.submit(), actor=SCHEDULER)
    world.clock.advance(minutes=10)
    with pytest.raises(Conflict, match="newer Fairway"):
        archive_jobs(actor=SCHEDULER)
