"""Run by the release, and so written in its names: three weeks of a simulated cluster, under 7 days of retention.

Prints the time at which that ends, each person's token, and the paths to ask about.
"""

import json
from datetime import timedelta

from django.utils import timezone
from scheduling.actions.cancel import cancel_job
from scheduling.actions.job_templates import save_template
from scheduling.actions.submit import submit_job
from scheduling.actions.sweeps import submit_sweep
from tenants.actions.people import create_token
from tenants.actions.platform import apply_platform
from tests.test_roles import MATRIX, furnish
from tests.world import PLATFORM, SAVES_ON_NOTICE, Clock, World

from scheduling.actions import history
from scheduling.control.telemetry.sampling import sample_cluster
from scheduling.models import ArchiveVolume, Attempt, Job, JobTemplate, Sweep
from tenants.actor import COMMAND_LINE, SCHEDULER
from tenants.models import Cluster

EVERY_FIELD = {
    "name": "Grüße-模型",
    "image": "registry.example.com/train:1",
    "command": ["python", "train.py", "--note=$(a) b"],
    "workers": 2,
    "gpus": 1,
    "cpu": 3,
    "memory": "24Gi",
    "scratch": "10Gi",
    "topology": {"level": "rack", "required": True},
    "time_limit": "90m",
    "env": {"A": "line\nbreak", "SIMULATED_RUNTIME": "40m"},
    "labels": {"branch": "main"},
    "secrets": ["wandb", {"name": "hub", "key": "token", "env": "HUB_TOKEN"}],
    "pull_secrets": ["registry"],
    "tolerations": ["example.com/spot"],
    "retries": 1,
    **SAVES_ON_NOTICE,
}
SLICED = {
    "clusters": [
        {"name": "cut", "backend": "simulated", "fleet": [{"model": "A100-80GB", "nodes": 1, "mig": {"1g.10gb": 7}}]}
    ],
    "pools": [{"name": "a100", "cluster": "cut", "model": "A100-80GB", "rate": 1.5}, {"name": "h100", "rate": 2.5}],
    "tenants": [{"name": "speech", "quotas": {"a100": {"guaranteed": 2, "limit": 8}}}],
}
REPORTS = [
    *(
        f"{report}/?period=30d{more}"
        for report in ("usage", "waits")
        for more in ("", "&person=member", "&size=medium")
    ),
    *(f"{report}/jobs/?period=30d" for report in ("usage", "waits")),
    *(f"{report}/export/?period=30d&by={by}" for report in ("usage", "waits") for by in ("tenant", "job")),
    *(f"fairness/{part}/?period=30d" for part in ("report", "stops")),
    "usage/?period=30d&stop=reclaim&time_zone=Asia/Kolkata",
]

clock = Clock()
clock.now = clock.now.replace(hour=9, minute=0, second=0, microsecond=0)  # so that each run cuts the same slots
clock.advance(days=-21)
timezone.now = lambda: clock.now
history.JOBS_A_VOLUME = 4
world = World(clock, PLATFORM)
apply_platform(SLICED, actor=COMMAND_LINE)


def work_for_a_day():
    """A borrower is preempted and resumes, one job fails, one is cancelled as it waits, and one runs on slices."""
    world.submit(name="borrower", workers=4, env={"SIMULATED_RUNTIME": "1h"})
    world.run_for(1200, step=400)
    world.submit("neighbour", name="owner", pool="h100", workers=2, cpu=16, env={"SIMULATED_RUNTIME": "20m"})
    world.submit("neighbour", name="sliced", pool="a100", gpus=2, mig="1g.10gb", env={"SIMULATED_RUNTIME": "30m"})
    world.submit(
        "lead", name="crash", gpus=2, exclusive=True, env={"SIMULATED_RUNTIME": "5m", "SIMULATED_EXIT_CODE": "3"}
    )
    world.submit(**EVERY_FIELD)
    unwanted = world.submit(name="unwanted", workers=4)
    world.run_for(600, step=150)
    cancel_job(unwanted, actor=world.actor("member"))
    while Job.objects.unfinished().exists():
        world.run_for(900, step=900)


def keep_history():
    clock.advance(minutes=10)
    while history.archive_jobs(actor=SCHEDULER):
        pass
    for cluster in Cluster.objects.all():
        sample_cluster(cluster)
    return history.remove_old_jobs(timedelta(days=7), actor=SCHEDULER)


work_for_a_day()
keep_history()
clock.advance(days=18)
work_for_a_day()
deleted = keep_history()
clock.advance(days=1)

ids = furnish(world)
member = world.actor("member")
save_template({"job": {**EVERY_FIELD, "tenant": "vision"}, "shared": True}, actor=member)
submit_sweep({"job": EVERY_FIELD, "grid": {"LR": ["1", "2", "3"]}, "max_running": 1}, actor=member)
world.submit(name="notebook", kind="interactive", ports=[8888], gpus=1)
repeated = {"name": "waits", "image": "train:1", "workers": 4, "gpus": 8}
submit_job(repeated, actor=member, idempotency_key="build-1")
world.submit(name="brief", gpus=1, env={"SIMULATED_RUNTIME": "1m"})
world.run_for(300, step=60)

tokens = {username: world.token(username) for username in ("admin", "member")}
tokens["vision"] = create_token(world.tenant("vision"), {"name": "nightly"}, actor=COMMAND_LINE)[1]
rows = [line.format(**ids).split() for table in MATRIX for line in table.read_text().splitlines()[1:]]
paths = [path for method, path, *_ in rows if method == "GET"] + [f"/api/v1/{report}" for report in REPORTS]
for job in Job.objects.all():
    paths += [f"/jobs/{job.pk}/", f"/api/v1/jobs/{job.pk}/", f"/api/v1/jobs/{job.pk}/logs/"]
paths += [f"/api/v1/sweeps/{sweep.pk}/" for sweep in Sweep.objects.all()]
paths += [f"/api/v1/job-templates/{template.pk}/" for template in JobTemplate.objects.all()]
holds = {
    "volumes": ArchiveVolume.objects.count(),
    "deleted": deleted,
    "states": sorted(set(Job.objects.values_list("state", flat=True))),
    "preempted": Attempt.objects.filter(outcome="preempted").count(),
}
print(
    json.dumps({"now": clock.now.isoformat(), "tokens": tokens, "paths": paths, "repeated": repeated, "holds": holds})
)
