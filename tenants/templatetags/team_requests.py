"""The tag that lists requests for a new team."""

from django import template
from django.db.models import Case, When

from tenants.actor import Actor
from tenants.models import TeamRequest

register = template.Library()

MAX_SHOWN, DECIDED_SHOWN = 50, 3


@register.simple_tag
def team_requests(actor: Actor) -> list[TeamRequest]:
    """Returns the pending requests that the actor may see, oldest first, and then the last few that were decided."""
    visible = TeamRequest.objects.visible_to(actor).select_related("requester")
    order = (Case(When(decided_at=None, then="pk")).asc(nulls_last=True), "-decided_at")
    found = list(visible.order_by(*order)[:MAX_SHOWN])
    return found[: sum(team_request.decided_at is None for team_request in found) + DECIDED_SHOWN]
