"""Writes jobs, attempts and quota changes at chosen times, and compares reports."""

from datetime import UTC, datetime, timedelta

import pytest

from scheduling.models import Attempt, Job
from scheduling.reports.scope import read_scope
from tenants.actions.quotas.requests import approve_request, request_quota
from tenants.actions.tenants import set_quota
from tenants.actor import COMMAND_LINE
from tenants.models import Tier
from tests.support.world import PLATFORM, World

MIDNIGHT = datetime(2026, 3, 2, tzinfo=UTC)
TWO_POOLS = PLATFORM | {
    "clusters": [
        {"name": "lab", "backend": "simulated", "fleet": [{"model": m, "nodes": 40} for m in ("H100-80GB", "A100")]}
    ],
    "pools": [*PLATFORM["pools"], {"name": "a100", "cluster": "lab", "model": "A100"}],
}


def at(hours):
    """Returns the time that is this many hours after MIDNIGHT."""
    return None if hours is None else MIDNIGHT + timedelta(hours=hours)


class Records(World):
    """Writes attempts at chosen times, in hours after MIDNIGHT. In h100, vision is guaranteed 8 GPUs and speech 16."""

    def job(self, submitted, team="vision", pool="h100", finished=None):
        return Job.objects.create(
            tenant=self.tenant(team),
            cluster=self.pool(pool).cluster,
            tier=Tier.objects.get(name=Tier.DEFAULT),
            pools=[pool],
            gpus=1,
            submitted_at=at(submitted),
            finished_at=at(finished),
        )

    def ran(self, start, end, gpus=1, team="vision", pool="h100", job=None, **fields):
        job = job or self.job(start, team, pool)
        return Attempt.objects.create(
            job=job,
            number=job.attempts.count() + 1,
            tenant=job.tenant,
            pool=self.pool(pool),
            nodes=[],
            gpus=gpus,
            started_at=at(start),
            ended_at=at(end),
            **fields,
        )

    def guarantee(self, when, gpus, team="vision", pool="h100"):
        self.clock.now = at(when)
        set_quota(self.tenant(team), self.pool(pool), {"guaranteed": gpus}, actor=COMMAND_LINE)

    def grant(self, start, end, gpus, team="vision", pool="h100"):
        self.clock.now = at(start)
        asked = {"pool": pool, "guaranteed": gpus, "ends_at": at(end), "reason": "A deadline."}
        approve_request(request_quota(self.tenant(team), asked, actor=COMMAND_LINE), {}, actor=COMMAND_LINE)

    def scope(self, start, now, reader="admin", **filters):
        return read_scope({"start": at(start), **filters}, self.actor(reader), at(now))


def flatten_report(value, path=()):
    """Yields the path and value of each figure in a report."""
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from flatten_report(inner, (*path, key))
    elif not ("results" in path and path[-1] == "name"):  # a job's name goes with its row
        yield path, value


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    differing = {path: value for path, value in found.items() if value != expected[path]}
    assert differing == pytest.approx({path: expected[path] for path in differing}, abs=1e-5)
