"""Wrappers of the engine's `plan` that record pending causes and preemption evidence in the replay, as the live cycle
does.
"""

from collections.abc import Callable, Sequence
from datetime import datetime
from math import inf

from scheduling.actions.attempts.preemption import QuotaEvidence, collect_evidence
from scheduling.engine.cycle import plan
from scheduling.engine.decisions import Claim, Plan
from scheduling.engine.explain.causes import Cause, wait_causes
from scheduling.engine.state.snapshot import Snapshot
from scheduling.models import CauseSpan, Job
from scheduling.models.history import SHAPE, shape_key
from scheduling.simulator.runner import Policy


class CauseLog:
    """Records why jobs wait during the replay, and stores that as `CauseSpan` rows."""

    def __init__(self) -> None:
        self.readings: list[tuple[float, dict[int, Cause]]] = []  # by the job's position in the history
        self._counts = 0, 0

    def plan(self, snapshot: Snapshot, now: float) -> Plan:
        """Returns the engine's plan, and records why jobs wait.

        To keep the replay quick, it does so only after a change.
        """
        decided = plan(snapshot, now)
        if decided.decisions or self._counts != (len(snapshot.waiting), len(snapshot.runs)):
            with snapshot.trial():
                for decision in decided.decisions:
                    snapshot.apply(decision, now)
                self._counts = len(snapshot.waiting), len(snapshot.runs)
                found = wait_causes(snapshot, now, -inf)
                self.readings.append((now, {job.id: cause for jobs, cause in found for job in jobs}))
        return decided

    def store(self, jobs: Sequence[Job], moment: Callable[[float], datetime], end_s: float) -> None:
        shapes = [shape_key(getattr(job, column) for column in SHAPE) for job in jobs]
        spans: list[CauseSpan] = []
        going: dict[str, CauseSpan] = {}
        for time_s, causes in [*self.readings, (end_s, {})]:
            at = moment(time_s)
            current = {shapes[position]: (jobs[position], cause) for position, cause in causes.items()}
            for shape, span in list(going.items()):
                if shape not in current or current[shape][1] != span.cause:
                    going.pop(shape).until = at
            for shape, (job, cause) in current.items():
                if shape not in going:
                    owners = {"cluster_id": job.cluster_id, "tenant_id": job.tenant_id}
                    going[shape] = CauseSpan(**owners, shape=shape, cause=cause, since=at)
                    spans.append(going[shape])
        CauseSpan.objects.bulk_create(spans)


class EvidenceLog:
    """Records the quota usage behind each preemption in the replay."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.found: dict[tuple[int, float], list[QuotaEvidence]] = {}  # by the stopped job and the time of its notice

    def plan(self, snapshot: Snapshot, now: float) -> Plan:
        """Returns the policy's plan, and records the quota usage of both sides if it begins with a preemption.

        Only a plan's first decision is recorded, since the later ones were made on a changed ledger.
        """
        decided = self.policy(snapshot, now)
        for claim in decided.decisions[:1]:
            if isinstance(claim, Claim) and (preemptor := snapshot.waiting.get(claim.job)):
                for stop in claim.stops:
                    victim = snapshot.runs[stop.job].job
                    self.found[stop.job, now] = collect_evidence(
                        snapshot.ledger, claim.pool, victim.tenant, preemptor.tenant
                    )
        return decided
