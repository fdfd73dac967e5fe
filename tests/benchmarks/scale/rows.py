"""A generated cluster as the portal's rows, with its running jobs' programs in the simulated backend."""

from datetime import UTC, datetime

from django.db.models import F
from django.utils import timezone

from scheduling.actions.jobs.cancel import cancel_job
from scheduling.clusters.simulated.backend import build_fleet_nodes, build_program
from scheduling.control.backends import ProgramStore
from scheduling.control.reconcile import build_workload
from scheduling.models import Attempt, Checkpoint, Job
from tenants.actions.platform_file import apply_platform
from tenants.actor import COMMAND_LINE
from tenants.models import Cluster, Tenant, Tier, User
from tests.support.engine.generated import LEVELS, NODES_PER_RACK, POOL, RACKS_PER_BLOCK
from tests.support.engine.jobs import role_fields

MODEL = "H100-80GB"


def moment(seconds):
    return datetime.fromtimestamp(seconds, UTC)


def platform_of(generated):
    fleet = {"model": MODEL, "nodes": len(generated.nodes)}
    fleet |= {"nodes_per_rack": NODES_PER_RACK, "racks_per_block": RACKS_PER_BLOCK}
    return {
        "clusters": [{"name": "lab", "backend": "simulated", "fleet": [fleet]}],
        "pools": [{"name": POOL, "cluster": "lab", "model": MODEL}],
        "tenants": [_written(tenant) for tenant in generated.tenants],
    }


def _written(tenant):
    if not tenant.parent:
        return {"name": tenant.name, "kind": "department"}
    quota = tenant.quotas[POOL]
    quotas = {POOL: {"guaranteed": quota.guaranteed, "limit": quota.limit, "weight": quota.weight}}
    caps = {"person_limit": tenant.person_limit, "cpu_limit": tenant.cpu_limit and tenant.cpu_limit // 1000}
    return {"name": tenant.name, "parent": tenant.parent, "quotas": quotas, **caps}


class StoredCluster:
    def __init__(self, generated):
        apply_platform(platform_of(generated), actor=COMMAND_LINE)
        self.workload, self.cluster = generated.workload, Cluster.objects.get()
        self.teams, self.tiers = (model.objects.in_bulk(field_name="name") for model in (Tenant, Tier))
        self.owner = User.objects.create(username="owner")  # caps go by the name in `submitted_by`
        names = (node.name for node in build_fleet_nodes(self.cluster.fleet, self.cluster.topology_labels))
        self._store_runs(generated.runs, dict(zip((node.name for node in generated.nodes), names, strict=True)))
        Job.objects.bulk_create((self._row(job) for job in generated.waiting), batch_size=2000)

    def change(self, chance, ended, submitted, cancelled):
        now = timezone.now().timestamp()
        running = list(Attempt.objects.live().filter(outcome="").exclude(running_at=None).values_list("pk", flat=True))
        with ProgramStore(self.cluster).edit() as programs:
            for program in (programs[f"r{pk}"] for pk in chance.sample(running, ended)):
                program["last_step"] = int(now - program["launched_at"])
        waiting = list(Job.objects.queued().values_list("pk", flat=True))
        for job in Job.objects.filter(pk__in=chance.sample(waiting, cancelled)):
            cancel_job(job, actor=COMMAND_LINE)
        Job.objects.bulk_create(self._row(self.workload.job(now)) for _ in range(submitted))

    def _store_runs(self, runs, names):
        pool = self.cluster.pools.get()
        jobs = Job.objects.bulk_create((self._row(run.job, state="running") for run in runs), batch_size=2000)
        attempts = [
            Attempt(
                job=job,
                number=1,
                tenant=job.tenant,
                pool=pool,
                nodes=[names[name] for name in run.nodes],
                gpus=job.total_gpus,
                started_at=moment(run.started_at),
            )
            for job, run in zip(jobs, runs, strict=True)
        ]
        Attempt.objects.bulk_create(attempts, batch_size=2000)
        Attempt.objects.update(**dict.fromkeys(("launched_at", "seen_at", "running_at"), F("started_at")))
        saves = (
            Checkpoint(attempt=attempt, path=f"/ckpt/step-{step}", completed_at=moment(run.started_at + step))
            for attempt, run in zip(attempts, runs, strict=True)
            if (every := run.job.checkpoint_every)
            for step in range(every, round(run.saved_at - run.started_at) + 1, every)
        )
        Checkpoint.objects.bulk_create(saves, batch_size=5000)
        with ProgramStore(self.cluster).edit() as programs:
            programs |= {
                attempt.key: build_program(build_workload(attempt), attempt.started_at) for attempt in attempts
            }

    def _row(self, job, state="waiting"):
        saves = {"path": "/ckpt", "every_s": job.checkpoint_every, "on_notice": job.saves_on_notice}
        return Job(
            name=f"train-{job.id}",
            state=state,
            tenant=self.teams[job.tenant],
            cluster=self.cluster,
            tier=self.tiers[job.tier.name],
            owner=self.owner,
            submitted_by=job.owner,
            submitted_at=moment(job.submitted_at),
            image="registry.example.com/train:1",
            env={"SIMULATED_RUNTIME": "30d", "SIMULATED_SAVE": "0s"},
            pools=list(job.pools),
            workers=job.workers,
            gpus=job.worker_gpus,
            cpu_millis=role_fields(job)["cpu"],
            memory_bytes=role_fields(job)["memory"],
            topology=None if job.level is None else {"level": LEVELS[job.level], "required": job.required},
            time_limit_s=job.time_limit,
            volumes=[{"claim": "checkpoints", "path": "/ckpt"}],
            checkpoint=saves if job.checkpoint_every else None,
            movable=job.movable,
        )
