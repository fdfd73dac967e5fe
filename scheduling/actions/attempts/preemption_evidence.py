"""The quota usage of both sides just before a preemption, which is stored with the victim to settle disputes."""

from typing import Literal, TypedDict

from scheduling.engine.state.quota import Account, Ledger
from tenants.hardware.accelerators import round_gpus


class QuotaEvidence(TypedDict):
    """One tenant's usage and quota in GPUs, as the engine counted them.

    `used` includes holds, and `guaranteed` may be less than the configured guarantee if the pool has shrunk.
    """

    side: Literal["victim", "claimant"]
    tenant: str
    used: float
    guaranteed: int
    limit: int | None


def collect_evidence(ledger: Ledger, pool: str, victim_team: str, claimant_team: str) -> list[QuotaEvidence]:
    """Returns the figures of both teams, and of their departments below the nearest common one.

    A reclaim compares the departments too.
    """
    victims, claimants = (ledger.accounts[pool][team].path for team in (victim_team, claimant_team))
    sides: dict[Literal["victim", "claimant"], list[Account]] = {
        "victim": [victims[-1], *(above for above in victims[-2::-1] if above not in claimants)],
        "claimant": [account for account in claimants[::-1] if account not in victims],
    }
    return [
        QuotaEvidence(
            side=side,
            tenant=each.tenant,
            used=round_gpus(each.used),
            guaranteed=each.guaranteed,
            limit=each.quota.limit,
        )
        for side, accounts in sides.items()
        for each in accounts
    ]
