"""A volume of the archive opens in every later version, and in no earlier one."""

from io import BytesIO

import numpy as np
import pytest
from django.test import Client

from scheduling.actions.jobs.archive import archive_jobs
from scheduling.actions.jobs.cancel import cancel_job
from scheduling.reports.archive import volumes
from scheduling.reports.archive.table import Table, names
from scheduling.reports.archive.volumes import LAYOUTS, packed, unpacked
from tenants.actor import SCHEDULER
from tenants.errors import Conflict

FIRST_COLUMNS = {
    "runs": "job team pool since until person tier units stop is_preempted claimant lost_s gpus "
    "cpu_millis memory_bytes",
    "waits": "job team pool since until person tier units is_resume is_started",
    "causes": "wait cause since until",
    "demands": "job team pool since until gpus",
}


def test_every_column_that_format_1_lacks_has_a_default():
    added = {name for field, layout in LAYOUTS.items() for name in layout if name not in FIRST_COLUMNS[field].split()}
    assert added == set(volumes.DEFAULTS)


def test_a_column_that_a_volume_lacks_is_read_as_its_default(monkeypatch):
    monkeypatch.setattr(volumes, "DEFAULTS", {"zone": "unknown", "roles": 1, "share": 0.1, "is_spot": False})
    unversioned = BytesIO()
    np.savez(unversioned, since=np.array([1.5, 2.5]))

    layout = {"since": float, "zone": str, "roles": int, "share": float, "is_spot": bool}
    old = unpacked(layout, unversioned.getvalue())
    added_to = Table.joined(layout, [old, Table.of_rows(layout, [(3.5, "east", 3, 0.5, True)])])
    table = unpacked(layout, packed(layout, added_to))

    assert [names[code] for code in table["zone"]] == ["unknown", "unknown", "east"]
    assert table["roles"].tolist() == [1, 1, 3]
    assert table["share"].tolist() == [0.1, 0.1, 0.5]
    assert table["is_spot"].tolist() == [False, False, True]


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
