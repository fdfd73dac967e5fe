"""Runs jobs and faults together, waits for the jobs to finish, and collects the history."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import zip_longest
from random import Random

from tests.end_to_end.chaos.cluster_faults import CLUSTER_FAULTS, KUEUE_FAULTS
from tests.end_to_end.chaos.etcd_log import job_object_keys, namespace_policies
from tests.end_to_end.chaos.history import Attempt, History, Job, pods_in
from tests.end_to_end.chaos.outages import OUTAGES
from tests.end_to_end.chaos.workload import LIMITS, PARENTS, Users
from tests.support.waiting import eventually

FAULTS = OUTAGES | CLUSTER_FAULTS | KUEUE_FAULTS
JOBS = """SELECT job.id, idempotency_key, team.name, workers, gpus, retries, state
    FROM scheduling_job job JOIN tenants_tenant team ON team.id = tenant_id"""
ATTEMPTS = """SELECT attempt.id, attempt.job_id, nodes, date_part('epoch', admission.at),
    date_part('epoch', started_at), date_part('epoch', running_at), date_part('epoch', ended_at)
    FROM scheduling_attempt attempt LEFT JOIN scheduling_jobevent admission
    ON admission.job_id = attempt.job_id AND admission.text LIKE 'Attempt ' || number || ' admitted %'"""
OPEN_ROWS = """SELECT 'The hold of job ' || job_id FROM scheduling_hold
    UNION SELECT 'The open attempt ' || id FROM scheduling_attempt WHERE ended_at IS NULL
    UNION SELECT 'The quarantine of ' || name FROM scheduling_node WHERE stuck_run != ''"""
OUTCOMES = """SELECT coalesce(nullif(reason, ''), outcome) FROM scheduling_attempt
    UNION ALL SELECT 'resumed' FROM scheduling_attempt WHERE resumed_from_id IS NOT NULL"""
REQUIRED_OUTCOMES = {
    "reclaim",
    "tier",
    "resumed",
    "failed",
    "cancelled",
    "succeeded",
}  # or the workload proved too little


def schedule(seed, faults, queueing):
    """Returns the names of the faults to inject, in shuffled rounds that each have every kind."""
    random, names = Random(f"faults {seed}"), []
    kinds = OUTAGES | CLUSTER_FAULTS | (KUEUE_FAULTS if queueing == "kueue" else {})
    while len(names) < faults:
        round_of_all = [name for name, (times, _) in kinds.items() for _ in range(times)]
        names += random.sample(round_of_all, len(round_of_all))
    return names[:faults]


class Run:
    def __init__(self, stack, seed, say=print):
        self.stack, self.seed, self.say = stack, seed, say
        self.users, self.threads = Users(stack, seed), ThreadPoolExecutor(4)
        self.injected, self.deleted_by_hand = [], set()
        self._began, self._policies = time.monotonic(), namespace_policies(stack.etcd_log.objects())

    def play(self, names, wanted=REQUIRED_OUTCOMES):
        """Submits jobs until all faults are injected and each `wanted` outcome has occurred. Returns the history."""
        enough, done = threading.Event(), threading.Event()
        with self.threads:
            watching = self.threads.submit(self.stack.record_cycles, done)
            submitting = self.threads.submit(self.users.keep_busy, enough)
            try:
                self._inject_all(names)
                eventually(lambda: self.outcomes().keys() >= wanted, f"each of {wanted} to happen")
                enough.set()
                submitting.result()
                self._settle()
            finally:
                enough.set()
                done.set()
            watching.result()
        return self._history()

    def outcomes(self):
        return Counter(name for (name,) in self.stack.rows(OUTCOMES) or ())

    def _inject_all(self, names):
        """Injects the faults, each cluster fault at the same time as an outage for as long as there are both."""
        outages = [name for name in names if name in OUTAGES]
        cluster_faults = [name for name in names if name not in OUTAGES]
        cluster_faults += [None] * (len(outages) - len(cluster_faults))
        Random(self.seed).shuffle(cluster_faults)
        for turn, (outage, other) in enumerate(zip_longest(outages, cluster_faults)):
            meanwhile = self.threads.submit(self._inject, other, turn)
            self._inject(outage, turn)
            meanwhile.result()
            self.stack.wait_for_a_cycle()

    def _inject(self, name, turn):
        if name:
            FAULTS[name][1](self, Random(f"{self.seed} {turn} {name}"))
            self.injected.append(name)
            self.say(f"{time.monotonic() - self._began:6.1f} s  {len(self.injected):3}  {name}")

    def _settle(self):
        """Waits for all jobs to finish and be cleaned up. If they never are, the checks report what is left."""
        self.stack.kubelet.finishes_at_once = True
        with suppress(AssertionError):
            eventually(lambda: self.stack.value("SELECT count(*) = count(finished_at) FROM scheduling_job"))
            eventually(lambda: time.sleep(0.4) or self._leftovers() == ([], []))

    def _leftovers(self):
        objects = self.stack.etcd_log.objects()
        leftovers = job_object_keys(objects) + [row for (row,) in self.stack.rows(OPEN_ROWS)]
        return leftovers, [key for key, spec in self._policies.items() if namespace_policies(objects).get(key) != spec]

    def _history(self):
        stack, acks = self.stack, self.users.acks
        acks.saves = set(stack.kubelet.saves)
        leftovers, unrestored = self._leftovers()
        return History(
            node_gpus=8,
            limits=LIMITS,
            parents=PARENTS,
            acks=acks,
            jobs=[Job(*row) for row in stack.rows(JOBS)],
            attempts=[Attempt(*row) for row in stack.rows(ATTEMPTS)],
            checkpoints={path for (path,) in stack.rows("SELECT path FROM scheduling_checkpoint")},
            pods=pods_in(list(stack.etcd_log.changes)),
            usage=dict(self._usage()),
            cycles=stack.cycles,
            deleted_by_hand=self.deleted_by_hand,
            leftovers=leftovers,
            unrestored=unrestored,
            errors=stack.errors(),
        )

    def _usage(self):
        url = "usage/jobs/?page_size=1000"
        while url:
            page = self.users.api.get(url.rpartition("/api/v1/")[2]).json
            yield from ((row["job"], row["gpu_hours"] * 3600) for row in page["results"])
            url = page["next"]
