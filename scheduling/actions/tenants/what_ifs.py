"""Requests a what-if: a replay of recent jobs as if a quota request had been granted, whole or in part."""

from typing import Any

from django.db import transaction
from django.utils import timezone

from scheduling.models import WhatIf
from tenants.actions.audit import record
from tenants.actions.quotas.requests import get_approved_amounts
from tenants.actor import Actor
from tenants.errors import Conflict
from tenants.models import QuotaRequest


@transaction.atomic
def request_what_if(request: QuotaRequest, values: Any, *, actor: Actor, afresh: bool = False) -> WhatIf:
    """Queues the replay for the amounts of an approval, and returns it. An existing one is reused unless `afresh`.

    Unfinished replays of other partial amounts are deleted, so that typing an amount leaves no backlog of them.
    """
    actor.require_admin()
    guaranteed, limit = get_approved_amounts(request, values)
    if not QuotaRequest.objects.filter(pk=request.pk, state=QuotaRequest.State.PENDING).exists():
        raise Conflict("already_decided", "This request has been decided, so there is nothing left to replay.")
    amounts = {"guaranteed": guaranteed, "limit": limit}
    others = request.what_ifs.exclude(**amounts).exclude(guaranteed=request.guaranteed, limit=request.limit)
    others.filter(state__in=WhatIf.UNFINISHED).delete()
    if afresh:
        request.what_ifs.filter(**amounts).exclude(state__in=WhatIf.UNFINISHED).delete()
    what_if, created = WhatIf.objects.update_or_create(
        request=request, guaranteed=guaranteed, limit=limit, defaults={"asked_at": timezone.now()}
    )
    if created:
        record("whatif.ask", request, actor=actor, new=amounts)
    return what_if
