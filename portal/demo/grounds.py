"""Notes how both sides stood at the history's preemptions, as the live cycle does."""

from scheduling.actions.attempts.preemption_evidence import QuotaEvidence, collect_evidence
from scheduling.engine.decisions import Claim, Plan
from scheduling.engine.state.snapshot import Snapshot
from scheduling.simulator.runner import Policy


class GroundsLog:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.found: dict[tuple[int, float], list[QuotaEvidence]] = {}  # by the stopped job and the time of its notice

    def plan(self, snapshot: Snapshot, now: float) -> Plan:
        """Only of a plan's first decision, which is the one that finds the ledger as it is."""
        decided = self.policy(snapshot, now)
        for claim in decided.decisions[:1]:
            if isinstance(claim, Claim) and (claimant := snapshot.waiting.get(claim.job)):
                for stop in claim.stops:
                    victim = snapshot.runs[stop.job].job
                    self.found[stop.job, now] = collect_evidence(
                        snapshot.ledger, claim.pool, victim.tenant, claimant.tenant
                    )
        return decided
