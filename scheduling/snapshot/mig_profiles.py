"""Lists the MIG profiles that a job can ask for."""

from collections.abc import Sequence

from django.db.models import Q
from django.utils import timezone

from scheduling.models import Node
from tenants.hardware.accelerators import get_card
from tenants.models import Grant, Pool, Quota, Tenant


def list_mig_profiles(teams: Sequence[Tenant]) -> dict[str, list[str]]:
    """Returns each profile that one of these teams may ask for, with their pools in which a node offers it now."""
    quotas = Quota.objects.filter(tenant__in=teams).values("pool")
    grants = Grant.objects.unexpired(timezone.now()).filter(tenant__in=teams).values("pool")
    pools = Pool.objects.filter(Q(pk__in=quotas) | Q(pk__in=grants))
    sliced = list(Node.objects.exclude(slices={}).values_list("cluster", "model", "labels", "slices"))
    profiles: dict[str, list[str]] = {}
    for pool in pools:
        offered = {
            device
            for cluster_id, model, labels, slices in sliced
            if cluster_id == pool.cluster_id and pool.holds(model, labels)
            for device in slices
        }
        for profile in card.profiles if (card := get_card(pool.model)) else ():
            if any(team.may_have(profile.name) for team in teams):
                profiles.setdefault(profile.name, []).extend([pool.name] * (profile.name in offered))
    return profiles
