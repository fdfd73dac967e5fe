"""Ten minutes of cycles on a busy fleet with a long queue, each planned on a new snapshot, which remembers nothing."""

import gc
from collections import Counter
from dataclasses import replace
from math import inf

from scheduling.engine.cycle import plan
from scheduling.engine.decisions import Claim, Start
from tests.benchmarks.scale.figures import Figure, peak_memory
from tests.benchmarks.scale.plans import percentile, timed, verify_and_apply
from tests.support.engine.generated import NOW, POOL, busy_cluster

CYCLES, SECONDS_APART = 120, 5
CHANGES = 100  # between two cycles at full size: half are jobs that end, and half are new ones
SECONDS_TO_STOP = 30


class Cycles:
    def __init__(self, cluster, changes):
        self.cluster, self.changes, self.now = cluster, changes, NOW
        self.holds, self.periodic_cycle_at, self.reserved_for = [], -inf, {}
        self.leaves_at, self.failed_turn_at = {}, {}
        self.building, self.planning, self.verifying, self.busy = [], [], [], []
        self.decisions = Counter()

    def run(self, cycles):
        for _ in range(cycles):
            gc.collect()  # the last snapshot
            with timed(self.building):
                snapshot = self.snapshot()
            with timed(self.planning):
                decided = plan(snapshot, self.now)
            with timed(self.verifying):
                verify_and_apply(snapshot, decided, self.now)
            self.decisions.update(map(type, decided.decisions))
            self.busy.append(
                1 - sum(fleet.free_gpus for fleet in snapshot.pool_states.values()) / snapshot.pool_states[POOL].cards
            )
            self.now += SECONDS_APART
            self.change(snapshot)
            self.keep(snapshot)
        return self

    def snapshot(self):
        snapshot = self.cluster.snapshot(self.now)
        snapshot.periodic_cycle_at, snapshot.reserved_for = self.periodic_cycle_at, self.reserved_for
        snapshot.failed_turn_at = self.failed_turn_at
        for hold in self.holds:
            snapshot.add_hold(hold)
        return snapshot

    def change(self, snapshot):
        now, workload = self.now, self.cluster.workload
        for run in list(snapshot.runs.values()):
            job = run.job
            if run.stopping and self.leaves_at.setdefault(job.id, now + SECONDS_TO_STOP) <= now:
                del self.leaves_at[job.id]
                snapshot.requeue(replace(job, interruptions=job.interruptions + 1, queued_at=now))
            elif job.checkpoint_every and now - run.saved_at >= job.checkpoint_every:
                run.saved_at = now
        running = [run for _, run in sorted(snapshot.runs.items()) if not run.stopping]
        for run in workload.chance.sample(running, self.changes // 2):
            snapshot.remove_run(run)
            snapshot.enqueue(workload.job(now))

    def keep(self, snapshot):
        self.cluster.runs, self.cluster.waiting = list(snapshot.runs.values()), list(snapshot.waiting.values())
        self.holds, self.periodic_cycle_at = list(snapshot.holds.values()), snapshot.periodic_cycle_at
        self.reserved_for, self.failed_turn_at = snapshot.reserved_for, snapshot.failed_turn_at


def changes_at(size):
    return max(2, round(CHANGES * size))


def measure(size):
    changes = changes_at(size)
    cycles = Cycles(busy_cluster(size), changes).run(CYCLES)
    starts, claims = cycles.decisions[Start], cycles.decisions[Claim]
    assert starts >= CYCLES * changes / 2, "fewer jobs started than ended"
    assert claims, "no job was stopped for another"
    assert min(cycles.busy) > 0.95, "free GPUs were left idle"
    yield Figure("plan, p50", percentile(cycles.planning, 50), "ms", at_most=250)
    yield Figure("plan, p99", percentile(cycles.planning, 99), "ms", at_most=1000)
    yield Figure("first plan, from 95% full", cycles.planning[0], "ms", at_most=1000)
    yield Figure("first plan, with its snapshot", cycles.building[0] + cycles.planning[0], "ms")
    yield Figure("building a snapshot, p50", percentile(cycles.building, 50), "ms")
    yield Figure("verifying a plan, p50", percentile(cycles.verifying, 50), "ms")
    yield Figure("starts", starts, "jobs")
    yield Figure("claims", claims, "jobs")
    yield Figure("allocated after a cycle, p50", 100 * percentile(cycles.busy, 50), "%")
    yield peak_memory(at_most=500)
