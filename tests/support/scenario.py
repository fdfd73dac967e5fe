"""Runs the control cycle on a simulated cluster that has faults on demand, with times given in minutes.

As in the engine's stories, nodes have 8 GPUs, the grace period is 2 minutes and victims use all of it, there is no
minimum run time, and the first letter of a job's name is its team.
"""

from dataclasses import replace
from datetime import timedelta

from django.utils import timezone

from scheduling.actions.attempts.checkpoints import actor_for_attempt, report_checkpoint
from scheduling.actions.jobs.submit import submit_job
from scheduling.clusters.base import ClusterUnavailable, LaunchRejected, Phase
from scheduling.clusters.simulated.backend import SimulatedBackend, build_fleet_nodes
from scheduling.clusters.simulated.partitioner import SimulatedPartitioner
from scheduling.control import cycle
from scheduling.control.backends import LayoutStore, ProgramStore
from scheduling.models import Attempt, Job
from scheduling.queries.queue.reasons import explain_waiting
from scheduling.queries.quotas.quota_usage import list_quota_usage
from tenants.actions.platform_file import apply_platform
from tenants.actor import COMMAND_LINE
from tenants.models import Cluster
from tests.support.world import World, recorded_writes

STEP_S = 15
VOLUME = {"volumes": [{"claim": "checkpoints", "path": "/ckpt"}]}
SAVES = VOLUME | {"checkpoint": {"path": "/ckpt", "on_notice": True}}
TIERS = [
    {"name": name, "priority": priority, "grace": "2m", "min_run": 0}
    for name, priority in (("high", 900), ("training", 500), ("low", 50))
]


class FaultyCluster(SimulatedBackend):
    """A simulated backend whose nodes, launches and image pulls fail as a test's settings say."""

    def __init__(self, cluster):
        nodes = build_fleet_nodes(cluster.fleet, cluster.topology_labels, cluster.model_label, dra=bool(cluster.dra))
        super().__init__(nodes, ProgramStore(cluster), timezone.now)
        self.partitioner = SimulatedPartitioner(LayoutStore(cluster), timezone.now)
        # Names of nodes. Pods on a stuck one never terminate.
        self.down, self.cordoned, self.stuck = set(), set(), set()
        self.rejects, self.fails_to_launch = {}, set()  # jobs' names
        self.killed_at = {}
        self.unpullable, self.images = set(), {}

    def observe(self):
        for key, (ref, moment) in list(self.killed_at.items()):
            nodes = self.store.read().get(key, {}).get("nodes", [])
            if moment <= self.clock() and not (self.stuck | self.down).intersection(nodes):
                super().stop(ref, 0)
                del self.killed_at[key]
        seen = super().observe()
        nodes = [replace(n, ready=n.name not in self.down, cordoned=n.name in self.cordoned) for n in seen.nodes]
        runs = dict(seen.runs)
        for key, (_, moment) in self.killed_at.items():
            if key in runs and moment <= self.clock():
                runs[key] = replace(runs[key], occupied=runs[key].occupied & (self.stuck | self.down))
        for key, run in runs.items():
            if self.images.get(key) in self.unpullable:
                runs[key] = replace(run, phase=Phase.PENDING, cannot_pull=True, message="no such image")
        return replace(seen, nodes=tuple(nodes), runs=runs)

    def launch(self, workload):
        if workload.job_name in self.rejects:
            raise LaunchRejected(self.rejects[workload.job_name])
        if workload.job_name in self.fails_to_launch:
            raise ClusterUnavailable("The API server answered 503.")
        self.images[workload.ref.key] = workload.roles[0].template["spec"]["containers"][0]["image"]
        super().launch(workload)

    def stop(self, ref, grace_s):
        attempt = Attempt.objects.filter(pk=ref.key[1:]).first()
        leaves_at_once = attempt and (attempt.signalled_at > attempt.notice_at or not attempt.running_at)
        self.killed_at.setdefault(ref.key, (ref, self.clock() + timedelta(seconds=0 if leaves_at_once else grace_s)))


class Scenario:
    def __init__(self, clock, monkeypatch, *, nodes, per_rack=8, pool=None, group=None, more=(), cluster=None, **teams):
        """Builds the platform. Each team's keyword gives its quota, or a pair of its guarantee and its limit."""
        quotas = {
            name: quota if isinstance(quota, dict) else {"guaranteed": quota[0], "limit": quota[1]}
            for name, quota in teams.items()
        }
        fleet = [{"model": "H100", "nodes": nodes, "nodes_per_rack": per_rack, **(group or {})}]
        fleet += [{"model": "H100", **other} for other in more]
        platform = {
            "clusters": [{"name": "lab", "backend": "simulated", "fleet": fleet, **(cluster or {})}],
            "pools": [{"name": "h100", "cluster": "lab", "model": "H100", **(pool or {})}],
            "tiers": TIERS,
            "tenants": [
                {
                    "name": name,
                    "quotas": {"h100": quota},
                    "members": {f"{name}-lead": "lead", f"{name}-member": "member"},
                }
                for name, quota in quotas.items()
            ],
        }
        self.world, self.clock, self.zero = World(clock, platform), clock, clock.now
        self.cluster = FaultyCluster(Cluster.objects.get())
        monkeypatch.setattr(cycle, "get_backend", lambda _: self.cluster)
        self.world.cycle()

    def change(self, team, quota=None, **fields):
        entry = {"name": team, **fields, **({"quotas": {"h100": quota}} if quota else {})}
        apply_platform({"tenants": [entry]}, actor=COMMAND_LINE)

    def values(self, name, shape, tier="training", *, minutes=100_000, env=None, **fields):
        workers, gpus = map(int, shape.split("x"))
        env = {"SIMULATED_RUNTIME": f"{minutes}m", **(env or {})}
        return {"name": name, "image": "train:1", "workers": workers, "gpus": gpus, "tier": tier, "env": env, **fields}

    def submit(self, name, shape, tier="training", *, by="member", **fields):
        """Submits a job, whose `shape` is workers times GPUs as in "2x8", and runs the cycle at once."""
        submit_job(self.values(name, shape, tier, **fields), actor=self.world.actor(f"{name[0].lower()}-{by}"))
        self.settle()

    def settle(self):
        """Runs a cycle, and a second one to observe its effects if it wrote anything."""
        with recorded_writes() as writes:
            self.world.cycle()
        if any("clusterstatus" not in sql for sql in writes):
            self.world.cycle()

    def at(self, minute, step_s=STEP_S):
        """Advances to this minute, running the cycle at each step."""
        while self.clock.now < self.time(minute):
            self.clock.now = min(self.clock.now + timedelta(seconds=step_s), self.time(minute))
            self.settle()
        return self

    def skip_to(self, minute):
        """Jumps to this minute in one step, across a period in which nothing is due."""
        return self.at(minute, step_s=10**8)

    def time(self, minute):
        return self.zero + timedelta(minutes=minute)

    def minute(self, moment):
        return moment and round((moment - self.zero).total_seconds() / 60, 2)

    def job(self, name):
        return Job.objects.get(name=name)

    def attempts(self, name):
        return list(self.job(name).attempts.all())

    def runs(self, name):
        """Returns the start, the end and the node numbers of each of the job's attempts."""
        return [
            (self.minute(a.started_at), self.minute(a.ended_at), [int(node[-3:]) for node in a.nodes])
            for a in self.attempts(name)
        ]

    def notices(self):
        """Returns the minute, the job and the reason of each attempt that was stopped or failed."""
        stopped = Attempt.objects.exclude(outcome__in=["", "succeeded"]).order_by("notice_at", "pk")
        return [(self.minute(a.notice_at), a.job.name, a.reason or a.outcome) for a in stopped]

    def report(self, name, path, *, complete=True, attempt=-1):
        reporter = self.attempts(name)[attempt]
        return report_checkpoint(reporter, {"path": path, "complete": complete}, actor=actor_for_attempt(reporter))

    def wait(self, name):
        """Returns the job's pending reason."""
        job = self.job(name)
        return explain_waiting([job])[job.pk]

    def quota_usage(self, team):
        return next(held for held in list_quota_usage(COMMAND_LINE, self.clock.now) if held.tenant.name == team)
