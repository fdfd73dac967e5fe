"""Sets a lead's cap on the GPUs that one person may hold."""

from typing import Any

from django.db import transaction
from django.db.models import Q
from rest_framework import serializers

from tenants.actions.audit import record
from tenants.actor import Actor, Role
from tenants.errors import Invalid
from tenants.models import PersonCap, Tenant, User
from tenants.specs.base import StrictSerializer, gpu_count, validated


class PersonCapSpec(StrictSerializer):
    username = serializers.CharField(
        max_length=150, allow_blank=True, default="", help_text="If absent, everyone who has no cap of their own."
    )
    gpus = gpu_count(min_value=1, allow_null=True, help_text="In a cluster. Null removes the cap.")


@transaction.atomic
def set_person_cap(tenant: Tenant, values: Any, *, actor: Actor) -> PersonCap | None:
    """Sets or removes a cap. It stops no running job: the person's next jobs wait until they fit under it."""
    actor.require(Role.LEAD, tenant.pk)
    Tenant.objects.select_for_update(no_key=True).get(pk=tenant.pk).require_not_removed()
    data = validated(PersonCapSpec(data=values))
    gpus, username = data["gpus"], User.objects.resolve_username(data["username"])
    caps = PersonCap.objects.filter(tenant=tenant, user__username=username or None)
    old = caps.first()
    if gpus is None:
        if old:
            record("cap.remove", old, actor=actor, tenant=tenant, old={"gpus": old.gpus})
            old.delete()
        return None
    if (admin_cap := get_admin_cap(tenant)) is not None and gpus > admin_cap:
        raise Invalid({"gpus": f"An admin has capped each person at {admin_cap:,} GPUs. A lead can only go lower."})
    user = _get_member(tenant, username) if username else None
    cap, _ = PersonCap.objects.update_or_create(tenant=tenant, user=user, defaults={"gpus": gpus})
    if old is None or old.gpus != gpus:
        record("cap.set", cap, actor=actor, tenant=tenant, old={"gpus": old.gpus} if old else {}, new={"gpus": gpus})
    return cap


def get_admin_cap(tenant: Tenant) -> int | None:
    """Returns the lowest per-person cap that an admin has set on the tenant or on a department above it."""
    return min((above.person_limit for above in tenant.lineage() if above.person_limit is not None), default=None)


def _get_member(tenant: Tenant, username: str) -> User:
    has_a_role = Q(memberships__tenant__in=[*tenant.lineage(), *tenant.subtree()]) | Q(is_superuser=True)
    user = User.objects.filter(has_a_role, username=username).first()
    if user is None:
        raise Invalid({"username": f"{username} is not in {tenant}."})
    return user
