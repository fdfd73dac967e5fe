"""Quota requests and grants for a `World`, with times in minutes from its clock's present."""

from datetime import timedelta

from tenants.actions.quotas.requests import approve_request, request_quota
from tenants.models import AuditEntry, Quota
from tenants.queries.effective_quotas import get_effective_quotas


def ask(world, guaranteed=8, *, tenant="vision", by="lead", start=None, end=None, **values):
    """Files a request for more guaranteed GPUs in h100."""
    for name, minutes in (("starts_at", start), ("ends_at", end)):
        if minutes is not None:
            values[name] = world.clock.now + timedelta(minutes=minutes)
    values = {"pool": "h100", "guaranteed": guaranteed, "reason": "A deadline.", **values}
    return request_quota(world.tenant(tenant), values, actor=world.actor(by))


def approve(world, request, **values):
    return approve_request(request, values, actor=world.actor("admin"))


def quota_at(world, minutes=0, tenant="vision"):
    """Returns the tenant's guarantee and limit in h100, this many minutes from now."""
    found = get_effective_quotas(world.clock.now + timedelta(minutes=minutes))[world.tenant(tenant).pk, world.pool().pk]
    return found.guaranteed, found.limit


MOVE = {"pool": "h100", "gpus": 8, "giver": "a", "taker": "b"}


def quotas():
    """Returns each tenant's guarantee and limit, by name."""
    return {name: pair for name, *pair in Quota.objects.values_list("tenant__name", "guaranteed", "limit")}


def latest_audit_id(action):
    return AuditEntry.objects.filter(action=action).first().pk


def request_for_three_days(world):
    values = {"pool": "h100", "guaranteed": 8, "reason": "A deadline", "ends_at": world.clock.now + timedelta(days=3)}
    return request_quota(world.tenant("vision"), values, actor=world.actor("lead"))
