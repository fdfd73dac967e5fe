"""Keeps a replay's past use and budgets, as the live cycle works them out from attempts."""

from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.types import Job, Overspent, Pool
from scheduling.simulator.trace import Trace

READ_EVERY_S = 300


@dataclass(slots=True)
class _Usage:
    gpus: int = 0
    changed_at: float = 0
    total: float = 0  # GPU-seconds up to `changed_at`
    past_use: float = 0
    readings: deque[tuple[float, float]] = field(default_factory=deque)  # time and total, oldest first

    def advance(self, now: float) -> None:
        self.total += self.gpus * (now - self.changed_at)
        self.changed_at = now

    def used_since(self, moment: float) -> float:
        """Returns the GPU-seconds used since `moment`, which must never go back, as older readings are dropped."""
        while len(self.readings) > 1 and self.readings[1][0] <= moment:
            self.readings.popleft()
        before, total = self.readings[0]
        if len(self.readings) > 1 and before < moment:
            after, later_total = self.readings[1]
            total += (later_total - total) * (moment - before) / (after - before)
        return self.total - total


@dataclass(slots=True)
class _People:
    """What each person in one team holds and has used of one pool."""

    pool: Pool
    changed_at: float
    gpus: dict[str | None, int] = field(default_factory=lambda: defaultdict(int))
    past_use: dict[str | None, float] = field(default_factory=dict)

    def advance(self, now: float) -> None:
        self.past_use = self.pool.past_use_after(now - self.changed_at, self.past_use, self.gpus)
        self.changed_at = now


class Meter:
    """Tracks each tenant's and person's GPU use in a replay, for fair share and budgets."""

    def __init__(self, trace: Trace, snapshot: Snapshot, start: float) -> None:
        self.snapshot, self.read_at = snapshot, start
        self.budgets = {(row.tenant, row.pool): row for row in trace.tenants if row.budget_gpu_hours is not None}
        self.usages: dict[tuple[str, str], _Usage] = defaultdict(lambda: _Usage(readings=deque([(start, 0)])))
        self.people: dict[tuple[str, str], _People] = {}  # by team and pool
        self.teams_with_owners = {job.tenant for job in trace.jobs if job.owner}

    def count(self, job: Job, pool: str, sign: int, now: float, lost_s: float = 0) -> None:
        """Records that an attempt starts (+1) or ends (-1). Work that it lost is credited."""
        gpus = self.snapshot.pool_states[pool].devices(job)
        for account in self.snapshot.ledger.account(job, pool).path:
            usage = self.usages[account.tenant, pool]
            usage.advance(now)
            usage.gpus += sign * gpus
            usage.total -= lost_s * gpus
        if job.tenant in self.teams_with_owners:
            people = self.people.setdefault((job.tenant, pool), _People(self.snapshot.pool_states[pool].pool, now))
            people.advance(now)
            people.gpus[job.owner] += sign * gpus
            if lost_s:
                people.past_use[job.owner] = max(0, people.past_use[job.owner] - gpus * (1 - people.pool.decay(lost_s)))
            # Not left to the next reading, since the GPUs of a short job would go to its owner again until then.
            self.snapshot.ledger.record_use(job.tenant, pool, past_use_by_person=people.past_use)

    def read(self, now: float, *, force: bool = False) -> None:
        """Writes past use and spent budgets into the snapshot's quotas."""
        elapsed = now - self.read_at
        if elapsed < READ_EVERY_S and not force:
            return
        self.read_at, decays = now, {name: pool.decay(elapsed) for name, pool in self.snapshot.pools.items()}
        figures: dict[tuple[str, str], dict[str, Any]] = {}
        for key in self.usages.keys() | self.budgets.keys():
            usage, budget, decay = self.usages[key], self.budgets.get(key), decays[key[1]]
            usage.advance(now)
            if elapsed:
                usage.past_use = decay * usage.past_use + (1 - decay) * (usage.total - usage.readings[-1][1]) / elapsed
                usage.readings.append((now, usage.total))
            spent = usage.used_since(now - (budget.budget_window_s if budget else 0))
            overspent = None
            if budget and spent >= (budget.budget_gpu_hours or 0) * 3600:
                overspent = Overspent.HARD if budget.budget_hard else Overspent.SOFT
            figures[key] = {"past_use": max(0, usage.past_use), "overspent": overspent}
        for key, people in self.people.items():
            people.advance(now)
            figures[key]["past_use_by_person"] = people.past_use
        self._follow_budgets({key: figures[key]["overspent"] for key in self.budgets}, now)
        for key, fields in figures.items():
            self.snapshot.ledger.record_use(*key, **fields)

    def _follow_budgets(self, states: Mapping[tuple[str, str], Overspent | None], now: float) -> None:
        """Works the guarantees out again if a budget has run out or returned, since a hard one takes them away."""
        ledger = self.snapshot.ledger
        if any(ledger.tenants[name].quotas[pool].overspent is not state for (name, pool), state in states.items()):
            for key, state in states.items():
                ledger.record_use(*key, overspent=state)
            self.snapshot.set_tenants(ledger.tenants.values(), now)
