"""Says whether a team's webhook is suspended because its sponsor has left.

Only whoever added it has seen its URL, which may lead to their own server.
"""

from datetime import datetime

from portal.notifications.models import Webhook
from tenants.access import describe_lost_rights, get_cached_actor
from tenants.actor import Actor, Role


def why_suspended(webhook: Webhook, now: datetime, cache: dict[int, Actor] | None = None) -> str:
    """Returns why the webhook is suspended, or "" if it is not. `cache` holds people's rights, by user id."""
    token, sponsor = webhook.token, webhook.sponsor
    if webhook.tenant_id is None:
        return ""
    if token and not token.is_live(now):
        return f"The token that added it, {token.name}, has expired or been revoked."
    if sponsor is None:
        return "" if token else f"Nobody answers for it since {webhook.created_by} added it."
    if get_cached_actor({} if cache is None else cache, sponsor, now).has_role(Role.LEAD, webhook.tenant_id):
        return ""
    return f"Its sponsor, {sponsor}, {describe_lost_rights(sponsor, now)}."
