"""One run: jobs and faults together, then calm until all is over, and the history of it."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import zip_longest
from random import Random

from tests.end_to_end.chaos.history import Attempt, History, Job, pods_in
from tests.end_to_end.chaos.meddling import MEDDLING, UNDER_KUEUE
from tests.end_to_end.chaos.outages import OUTAGES
from tests.end_to_end.chaos.record import guards, of_jobs
from tests.end_to_end.chaos.workload import LIMITS, PARENTS, Users
from tests.support.serving import eventually

FAULTS = OUTAGES | MEDDLING | UNDER_KUEUE
JOBS = """SELECT job.id, idempotency_key, team.name, workers, gpus, retries, state
    FROM scheduling_job job JOIN tenants_tenant team ON team.id = tenant_id"""
ATTEMPTS = """SELECT attempt.id, attempt.job_id, nodes, date_part('epoch', admission.at),
    date_part('epoch', started_at), date_part('epoch', running_at), date_part('epoch', ended_at)
    FROM scheduling_attempt attempt LEFT JOIN scheduling_jobevent admission
    ON admission.job_id = attempt.job_id AND admission.text LIKE 'Attempt ' || number || ' admitted %'"""
OPEN_ROWS = """SELECT 'The hold of job ' || job_id FROM scheduling_hold
    UNION SELECT 'The open attempt ' || id FROM scheduling_attempt WHERE ended_at IS NULL
    UNION SELECT 'The quarantine of ' || name FROM scheduling_node WHERE stuck_run != ''"""
HAPPENINGS = """SELECT coalesce(nullif(reason, ''), outcome) FROM scheduling_attempt
    UNION ALL SELECT 'resumed' FROM scheduling_attempt WHERE resumed_from_id IS NOT NULL"""
WANTED = {"reclaim", "tier", "resumed", "failed", "cancelled", "succeeded"}  # or the workload proved too little


def schedule(seed, faults, queueing):
    """Names of faults, in rounds that each have every kind."""
    random, names = Random(f"faults {seed}"), []
    kinds = OUTAGES | MEDDLING | (UNDER_KUEUE if queueing == "kueue" else {})
    while len(names) < faults:
        round_of_all = [name for name, (times, _) in kinds.items() for _ in range(times)]
        names += random.sample(round_of_all, len(round_of_all))
    return names[:faults]


class Run:
    def __init__(self, rig, seed, say=print):
        self.rig, self.seed, self.say = rig, seed, say
        self.users, self.threads = Users(rig, seed), ThreadPoolExecutor(4)
        self.injected, self.deleted_by_hand = [], set()
        self._began, self._guards = time.monotonic(), guards(rig.record.objects())

    def play(self, names, wanted=WANTED):
        """Jobs keep coming until every fault has struck, and each of `wanted` has happened to some attempt."""
        enough, done = threading.Event(), threading.Event()
        with self.threads:
            watching = self.threads.submit(self.rig.note_cycles, done)
            submitting = self.threads.submit(self.users.keep_busy, enough)
            try:
                self._inject_all(names)
                eventually(lambda: self.happenings().keys() >= wanted, f"each of {wanted} to happen")
                enough.set()
                submitting.result()
                self._settle()
            finally:
                enough.set()
                done.set()
            watching.result()
        return self._history()

    def happenings(self):
        return Counter(name for (name,) in self.rig.rows(HAPPENINGS) or ())

    def _inject_all(self, names):
        """Meddling comes at the same time as an outage, for as long as there are both."""
        outages = [name for name in names if name in OUTAGES]
        meddling = [name for name in names if name not in OUTAGES]
        meddling += [None] * (len(outages) - len(meddling))
        Random(self.seed).shuffle(meddling)
        for turn, (outage, other) in enumerate(zip_longest(outages, meddling)):
            meanwhile = self.threads.submit(self._inject, other, turn)
            self._inject(outage, turn)
            meanwhile.result()
            self.rig.wait_for_a_cycle()

    def _inject(self, name, turn):
        if name:
            FAULTS[name][1](self, Random(f"{self.seed} {turn} {name}"))
            self.injected.append(name)
            self.say(f"{time.monotonic() - self._began:6.1f} s  {len(self.injected):3}  {name}")

    def _settle(self):
        """If it never does, the checks say what is left."""
        self.rig.programs.is_hurried = True
        with suppress(AssertionError):
            eventually(lambda: self.rig.value("SELECT count(*) = count(finished_at) FROM scheduling_job"))
            eventually(lambda: time.sleep(0.4) or self._untidy() == ([], []))

    def _untidy(self):
        objects = self.rig.record.objects()
        leftovers = of_jobs(objects) + [row for (row,) in self.rig.rows(OPEN_ROWS)]
        return leftovers, [key for key, spec in self._guards.items() if guards(objects).get(key) != spec]

    def _history(self):
        rig, promises = self.rig, self.users.promises
        promises.saves = set(rig.programs.saves)
        leftovers, unmended = self._untidy()
        return History(
            node_gpus=8,
            limits=LIMITS,
            parents=PARENTS,
            promises=promises,
            jobs=[Job(*row) for row in rig.rows(JOBS)],
            attempts=[Attempt(*row) for row in rig.rows(ATTEMPTS)],
            checkpoints={path for (path,) in rig.rows("SELECT path FROM scheduling_checkpoint")},
            pods=pods_in(list(rig.record.changes)),
            usage=dict(self._usage()),
            cycles=rig.cycles,
            deleted_by_hand=self.deleted_by_hand,
            leftovers=leftovers,
            unmended=unmended,
            errors=rig.errors(),
        )

    def _usage(self):
        url = "usage/jobs/?page_size=1000"
        while url:
            page = self.users.api.get(url.rpartition("/api/v1/")[2]).json
            yield from ((row["job"], row["gpu_hours"] * 3600) for row in page["results"])
            url = page["next"]
