"""A small platform with two teams and a user of each role, built through the real actions."""

from contextlib import contextmanager
from datetime import timedelta
from functools import partial

from django.db import connection
from django.utils import timezone

from scheduling.actions.fleet.cordons import cordon_nodes
from tenants.access import actor_for_user
from tenants.actions.access.people import issue_password
from tenants.actions.access.tokens import create_token
from tenants.actions.platform_file import apply_platform
from tenants.actor import COMMAND_LINE
from tenants.models import Cluster, Pool, Tenant, User
from tests.support.replayed_writes import run_or_replay

# 2 racks of 2 nodes of 8 GPUs.
PLATFORM = {
    "clusters": [
        {"name": "lab", "backend": "simulated", "fleet": [{"model": "H100-80GB", "nodes": 4, "nodes_per_rack": 2}]}
    ],
    "pools": [{"name": "h100", "cluster": "lab", "model": "H100-80GB"}],
    "tenants": [
        {"name": "research", "kind": "department"},
        {
            "name": "vision",
            "parent": "research",
            "quotas": {"h100": {"guaranteed": 8, "limit": 32}},
            "members": {"lead": "lead", "member": "member", "viewer": "viewer"},
        },
        {
            "name": "speech",
            "parent": "research",
            "quotas": {"h100": {"guaranteed": 16, "limit": 32}},
            "members": {"neighbour": "member"},
        },
    ],
}
SAVES_ON_NOTICE = {
    "volumes": [{"claim": "checkpoints", "path": "/ckpt"}],
    "checkpoint": {"path": "/ckpt", "on_notice": True},
}


@contextmanager
def recorded_writes():
    """Yields a list that collects the SQL of each INSERT, UPDATE and DELETE inside the block."""
    writes = []

    def note(execute, sql, *rest):
        if sql.startswith(("INSERT", "UPDATE", "DELETE")):
            writes.append(sql)
        return execute(sql, *rest)

    with connection.execute_wrapper(note):
        yield writes


class Clock:
    """A clock that moves only when a test advances it."""

    def __init__(self):
        self.now = timezone.now()

    def advance(self, **span):
        self.now += timedelta(**span)


def build_world(platform):
    apply_platform(platform, actor=COMMAND_LINE)
    issue_password({"username": "admin", "admin": True}, actor=COMMAND_LINE)
    issue_password({"username": "outsider"}, actor=COMMAND_LINE)


class World:
    """Applies a platform, and offers shortcuts for submitting jobs and running cycles.

    In the default platform `lead`, `member` and `viewer` are in the team vision, `neighbour` is in speech, `outsider`
    is in no team, and `admin` is an admin.
    """

    def __init__(self, clock=None, platform=PLATFORM):
        self.clock = clock
        if clock:
            run_or_replay(repr(platform), partial(build_world, platform))
        else:
            build_world(platform)

    @staticmethod
    def freeze_clock(monkeypatch):
        clock = Clock()
        monkeypatch.setattr(timezone, "now", lambda: clock.now)
        return clock

    def user(self, username):
        return User.objects.get(username=username)

    def actor(self, username):
        return actor_for_user(self.user(username))

    def tenant(self, name):
        return Tenant.objects.get(name=name)

    def pool(self, name="h100"):
        return Pool.objects.get(name=name)

    def token(self, username):
        """Creates a personal token for the user, and returns its secret."""
        return create_token(self.user(username), {"name": "test"}, actor=COMMAND_LINE)[1]

    def submit(self, username="member", **values):
        from scheduling.actions.jobs.submit import submit_job

        values = {"name": "train", "image": "registry.example.com/train:1", "gpus": 8, **values}
        return submit_job(values, actor=self.actor(username))[0]

    def cycle(self, times=1):
        from scheduling.control.cycle import run_cycle

        for _ in range(times):
            for cluster_id in Cluster.objects.values_list("pk", flat=True):
                run_cycle(cluster_id)

    def run_for(self, seconds, step=1):
        """Advances the clock by `seconds`, running a cycle after each `step`."""
        for _ in range(0, seconds, step):
            self.clock.advance(seconds=step)
            self.cycle()


def cordon(*nodes, **more):
    return cordon_nodes({"cluster": "lab", "nodes": list(nodes), "reason": "A fan", **more}, actor=COMMAND_LINE)
