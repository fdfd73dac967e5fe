"""Locks that cover more than one row. Each is held until the transaction ends."""

from tenants.models.tier import Tier
from tenants.models.user import User


def lock_platform() -> None:
    """Takes the lock that serialises changes to clusters, pools, tiers, tenants and quotas."""
    Tier.objects.select_for_update(no_key=True).get(name=Tier.DEFAULT)  # the one row that every portal has


def lock_admins() -> list[User]:
    """Locks and returns the admins, so that of two who demote each other one is left.

    Call it before locking a person.
    """
    return list(User.objects.select_for_update(no_key=True).filter(is_superuser=True, is_active=True).order_by("pk"))
