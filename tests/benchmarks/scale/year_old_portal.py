"""A portal that has run for a year: 1,024 GPUs, 30 teams, their past jobs, and a fleet that is busy now."""

import time
from datetime import timedelta
from random import Random

from django.db import connection

from scheduling.actions.jobs.archive import archive_jobs
from scheduling.actions.jobs.bulk import submit_jobs
from scheduling.models import Job
from tenants.actions.tenants import set_quota
from tenants.actor import COMMAND_LINE
from tenants.models import GuaranteeChange, PastQuota, RateChange
from tests.benchmarks.scale.past import SIZES, write_past
from tests.support.routes import create_route_objects
from tests.support.world import World

TEAMS, PEOPLE_A_TEAM, WAITING = 30, 10, 300
MEMBERS = {"vision": {"member": "member", "lead": "lead", "viewer": "viewer"}, "speech": {"neighbour": "member"}}
# The first team, vision, runs a third of the jobs.
WEIGHTS = {name: 1 / rank**1.2 for rank, name in enumerate([*MEMBERS, *(f"team-{n}" for n in range(3, TEAMS + 1))], 1)}


def platform():
    def team(index, name):
        members = MEMBERS.get(name, {}) | {f"{name}-user-{n}": "member" for n in range(PEOPLE_A_TEAM)}
        quotas = {"h100": {"guaranteed": _part(name, 600), "limit": 768, "budget_percent": 90, "budget_window": "30d"}}
        return {"name": name, "parent": f"department-{index % 5}", "quotas": quotas, "members": members}

    fleet = [{"model": "H100-80GB", "nodes": 96}, {"model": "A100", "nodes": 32}]
    return {
        "clusters": [{"name": "lab", "backend": "simulated", "fleet": fleet}],
        "pools": [
            {"name": "h100", "cluster": "lab", "model": "H100-80GB", "rate": 2.5},
            {"name": "a100", "cluster": "lab", "model": "A100", "rate": 1.2},
        ],
        "tenants": [
            *({"name": f"department-{n}", "kind": "department"} for n in range(5)),
            *(team(index, name) for index, name in enumerate(WEIGHTS)),
        ],
    }


def build(clock, jobs):
    """Returns the world, the ids that the route matrix's paths name, and the seconds that archiving took."""
    world = World(clock, platform())
    world.cycle()
    write_past(jobs, 850 * jobs / 1e6, {world.tenant(name): weight for name, weight in WEIGHTS.items()}, clock.now)
    connection.cursor().execute("ANALYZE")
    began = time.perf_counter()
    while archive_jobs(actor=COMMAND_LINE):
        pass
    archiving_s = time.perf_counter() - began
    connection.cursor().execute("VACUUM ANALYZE")  # as autovacuum would have, over the year
    ids = create_route_objects(world)
    for name in WEIGHTS:
        set_quota(world.tenant(name), world.pool("a100"), {"guaranteed": _part(name, 200)}, actor=COMMAND_LINE)
    for history in (GuaranteeChange, RateChange):
        history.objects.update(at=clock.now - timedelta(days=366))
    PastQuota.objects.update(until=clock.now - timedelta(days=366))
    _fill_the_fleet(world, Random(1))
    connection.cursor().execute("ANALYZE")
    return world, ids | live_jobs(), archiving_s


def live_jobs():
    """Returns the ids of a running and a waiting job, since in a busy fleet the route matrix's own job may have to
    wait.
    """
    jobs = Job.objects.filter(tenant__name="vision")
    return {"job": jobs.filter(state="running").first().pk, "waiting": jobs.queued().first().pk}


def _part(team, gpus):
    return int(gpus * WEIGHTS[team] / sum(WEIGHTS.values()))


def _fill_the_fleet(world, chance):
    while Job.objects.queued().count() < WAITING:
        for team in chance.choices(list(WEIGHTS), list(WEIGHTS.values()), k=20):
            jobs = [
                {
                    "tenant": team,
                    "name": "train",
                    "image": "registry.example.com/train:1",
                    "workers": workers,
                    "gpus": gpus,
                    "pool": chance.choice(["h100", "h100", "h100", "a100"]),
                    "tier": chance.choice(["training", "experiment"]),
                    "time_limit": f"{chance.randrange(1, 48)}h",
                }
                for workers, gpus in chance.choices(list(SIZES), list(SIZES.values()), k=5)
            ]
            submit_jobs({"jobs": jobs}, actor=world.actor("member" if team == "vision" else f"{team}-user-0"))
        world.run_for(60, step=30)
