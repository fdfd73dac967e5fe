"""The time and size of an admin's pages on a full fleet. Run it with `python -m tests.benchmarks.fleet_pages`."""

import os
import sys
import time
from datetime import timedelta
from statistics import median

import django

TEAMS, PER_RACK, RACKS_PER_BLOCK = 40, 16, 8
PAGES = (
    "/admin/map/lab/",
    "/admin/map/lab/?at=block-01",
    "/admin/map/lab/?at=block-01/rack-01",
    "/admin/map/lab/nodes/node-001/",
    "/admin/fairness/",
    "/teams/team-0/isolation/",
    "/",
)


def fill(nodes):
    """Nine nodes in ten are full, each with two jobs of 4 GPUs."""
    from django.utils import timezone

    from scheduling.models import Attempt, Job, Node
    from tenants.models import Tenant, Tier
    from tests.world import World

    fleet = [{"model": "H100", "nodes": nodes, "nodes_per_rack": PER_RACK, "racks_per_block": RACKS_PER_BLOCK}]
    quotas = {"h100": {"guaranteed": nodes * 4 // TEAMS}}
    world = World(
        platform={
            "clusters": [{"name": "lab", "backend": "simulated", "fleet": fleet}],
            "pools": [{"name": "h100", "cluster": "lab", "model": "H100"}],
            "tenants": [{"name": f"team-{number}", "quotas": quotas} for number in range(TEAMS)],
        }
    )
    world.cycle()
    pool, teams, began = world.pool(), list(Tenant.objects.all()), timezone.now() - timedelta(days=1)
    names = [name for index, name in enumerate(Node.objects.values_list("name", flat=True)) if index % 10 < 9] * 2
    alike = {"cluster": pool.cluster, "tier": Tier.objects.last(), "pools": ["h100"], "gpus": 4, "state": "running"}
    jobs = Job.objects.bulk_create(
        Job(name=f"train-{index}", tenant=teams[index % (TEAMS - 1)], image="train:1", submitted_at=began, **alike)
        for index in range(len(names))
    )
    Attempt.objects.bulk_create(
        Attempt(job=job, number=1, tenant=job.tenant, pool=pool, nodes=[name], gpus=4, started_at=began)
        for job, name in zip(jobs, names, strict=True)
    )
    return world


def main(nodes=5000):
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()
    from django.db import connection
    from django.test import Client
    from django.test.utils import CaptureQueriesContext, setup_test_environment

    setup_test_environment()
    connection.creation.create_test_db(verbosity=0)
    client = Client()
    client.force_login(fill(nodes).user("admin"))
    for url in PAGES:
        seconds = []
        for _ in range(3):
            with CaptureQueriesContext(connection) as queries:
                began, page = time.process_time(), client.get(url)
                seconds.append(time.process_time() - began)
        assert page.status_code == 200, url
        print(f"{url:40} {median(seconds):5.2f} s of CPU {len(page.content) / 1000:5.0f} kB {len(queries):3} queries")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
