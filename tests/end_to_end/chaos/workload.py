"""Five teams' jobs, drawn from a seed, and submitted over HTTP for as long as the faults go on."""

import heapq
import threading
import time
from contextlib import suppress
from http.client import HTTPException
from itertools import count
from random import Random

from tests.end_to_end.chaos.history import Acknowledgements
from tests.support.api_client import HttpApi
from tests.support.controlplane.fleet import MODEL, RACK_LABEL
from tests.support.waiting import eventually

NODES = 6
GUARANTEES = {"vision": 12, "speech": 12, "robotics": 16, "interns": 0, "drills": 2}
LIMITS = {"research": 32, "vision": 24, "speech": 24, "robotics": 32, "interns": 16, "drills": 2}
TEAMS = ("vision", "speech", "robotics", "interns")  # and drills, whose jobs are not drawn
PARENTS = {"vision": "research", "speech": "research"}
SHAPES = ((1, 1), (1, 2), (1, 4), (1, 8), (2, 2), (2, 4), (2, 8), (3, 2), (3, 4), (4, 4))  # workers, and GPUs of each
TIERS = {"critical": 1000, "training": 500, "experiment": 100}
# Long experiments fill the fleet, and short jobs of the higher tiers keep arriving to take it from them.
BACKLOGS = {"experiment": 8, "training": 3, "critical": 1}  # unfinished jobs
WORK_S = {"experiment": (4, 12), "training": (1.5, 4), "critical": (1.5, 4)}
UNFINISHED = """SELECT tier.name, count(*) FROM scheduling_job job JOIN tenants_tier tier ON tier.id = tier_id
    WHERE finished_at IS NULL AND not_before IS NULL AND job.name NOT LIKE 'drill-%' GROUP BY 1"""
DRILLS = """SELECT tier.name, state, job.id, interruptions FROM scheduling_job job
    JOIN tenants_tier tier ON tier.id = tier_id WHERE finished_at IS NULL AND job.name LIKE 'drill-%'"""
MAX_DRILL_PREEMPTIONS = 4  # each doubles the cost of the next, until the engine makes the preemptor wait instead


def platform(kubeconfig, queueing):
    cluster = {"name": "lab", "backend": "kubernetes", "mode": "manage", "queueing": queueing}
    cluster |= {"kubeconfig": kubeconfig, "topology": [{"level": "rack", "label": RACK_LABEL}]}
    quotas = {name: {"h100": {"guaranteed": GUARANTEES.get(name, 24), "limit": most}} for name, most in LIMITS.items()}
    return {
        "clusters": [cluster],
        "pools": [{"name": "h100", "cluster": "lab", "model": MODEL, "size": NODES * 8}],
        "tiers": [{"name": name, "priority": rank, "grace": "3s", "min_run": "0s"} for name, rank in TIERS.items()],
        "tenants": [{"name": name, "parent": PARENTS.get(name), "quotas": quotas[name]} for name in LIMITS],
    }


def orders(seed, tier):
    """Yields jobs, each with how many times to send it and after how many seconds to cancel it, if at all."""
    random = Random(f"{tier} {seed}")
    for number in count(1):
        team, (workers, gpus) = random.choice(TEAMS), random.choice(SHAPES)
        if tier == "critical" and workers * gpus > min(8, GUARANTEES[team]):
            continue
        job = _job(
            f"{tier}-{number}",
            team,
            tier,
            work_s=round(random.uniform(*WORK_S[tier]), 1),
            exit_s=random.choice((0, 0, 0.5, 1.5)),
            failing_attempts=random.choices((0, 1, 2), (17, 2, 1))[0],
        )
        job |= {"workers": workers, "gpus": gpus, "retries": random.choice((0, 1, 1))}
        job |= _saving(on_notice=random.random() < 0.8) if random.random() < 0.6 else {}
        yield job, random.choice((1, 1, 1, 2)), random.uniform(0, 6) if random.random() < 0.12 else None


def _job(name, team, tier, work_s, exit_s=0, failing_attempts=0):
    program = {"WORK_SECONDS": work_s, "EXIT_SECONDS": exit_s, "FAILING_ATTEMPTS": failing_attempts}
    job = {"name": name, "tenant": team, "tier": tier, "image": "registry.example.com/train:1"}
    return job | {"workers": 2, "gpus": 1, "env": {name: str(value) for name, value in program.items()}}


def _saving(on_notice):
    volumes = [{"claim": "checkpoints", "path": "/ckpt"}]
    return {"volumes": volumes, "checkpoint": {"path": "/ckpt", "on_notice": on_notice}}


class Users:
    """Submits and cancels jobs.

    Like a pipeline, it retries a failed request under the same key until it is accepted.
    """

    def __init__(self, stack, seed):
        self.stack, self.api, self.acks = stack, HttpApi(stack.url, stack.token), Acknowledgements()
        self._orders = {tier: orders(seed, tier) for tier in TIERS}
        self._cancellations, self._lock = [], threading.Lock()

    def keep_busy(self, done):
        drills = (f"drill-{number}" for number in count(1))
        while not done.wait(0.2):
            if self._cancellations and self._cancellations[0][0] <= time.monotonic():
                self._cancel(heapq.heappop(self._cancellations)[1])
            unfinished = dict(self.stack.rows(UNFINISHED) or ())
            for tier, backlog in BACKLOGS.items():
                if unfinished.get(tier, 0) < backlog:
                    self.submit(tier)
            self._drill(next(drills))

    def submit(self, tier="training"):
        with self._lock:
            order = next(self._orders[tier])
        self._send(*order)

    def _drill(self, name):
        """Keeps an endless job at its team's limit and preempts it whenever it runs, so notices are frequent."""
        match self.stack.rows(DRILLS):
            case []:
                self._send(_job(name, "drills", "experiment", work_s=10**6) | _saving(on_notice=True))
            case [("experiment", "running", job, stops)] if stops >= MAX_DRILL_PREEMPTIONS:
                self._cancel(job)
            case [("experiment", "running", *_)]:
                self._send(_job(name, "drills", "training", work_s=1))

    def _send(self, job, times=1, cancel_after_s=None):
        for _ in range(times):
            answer = self._post_until_accepted("jobs/", job, {"Idempotency-Key": job["name"]})
            self.acks.accepted.setdefault(job["name"], set()).add(answer["id"])
        if cancel_after_s is not None:
            heapq.heappush(self._cancellations, (time.monotonic() + cancel_after_s, answer["id"]))

    def _cancel(self, job):
        self.acks.cancelled[job] = self._post_until_accepted(f"jobs/{job}/cancel/")["state"]

    def _post_until_accepted(self, path, body=None, headers=None):
        def is_accepted():
            with suppress(OSError, HTTPException):
                answer = self.api.post(path, body, headers=headers)
                if answer.status < 300:
                    return answer.json
                self.acks.refusals.append((answer.status, answer.body.decode()))
                time.sleep(0.3)
            return None

        return eventually(is_accepted, f"POST {path} to be accepted")
