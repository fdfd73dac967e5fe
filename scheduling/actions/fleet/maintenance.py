"""Plans and ends maintenance windows. The engine keeps jobs off their nodes, and drains those in time."""

from typing import Any

from django.db import transaction
from django.utils import timezone

from scheduling.actions.attempts.lifecycle import request_cycle
from scheduling.models import Maintenance
from scheduling.specs.fleet import MaintenanceSpec
from tenants.actions.audit import record
from tenants.actor import Actor
from tenants.specs.base import validated


def draft_maintenance(values: Any, *, actor: Actor) -> Maintenance:
    """Validates a window, and returns it unsaved."""
    actor.require_admin()
    return Maintenance(**validated(MaintenanceSpec(data=values)))


@transaction.atomic
def plan_maintenance(values: Any, *, actor: Actor) -> Maintenance:
    window = draft_maintenance(values, actor=actor)
    window.save()
    record("maintenance.plan", window, actor=actor, new=MaintenanceSpec(window).data)
    request_cycle(window.cluster_id)
    return window


@transaction.atomic
def end_maintenance(window: Maintenance, *, actor: Actor) -> None:
    """Deletes a future window, or cuts short one that has begun. One that is over is left as it was."""
    actor.require_admin()
    now = timezone.now()
    current = Maintenance.objects.select_for_update().unexpired(now).filter(pk=window.pk).first()
    if current is None:
        return
    record("maintenance.end", current, actor=actor, old=MaintenanceSpec(current).data)
    if current.starts_at < now:
        current.ends_at = now
        current.save(update_fields=["ends_at"])
    else:
        current.delete()
    request_cycle(window.cluster_id)
