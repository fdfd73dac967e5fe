"""The filter that shows each token's effective role."""

from collections.abc import Collection

from django import template
from django.utils import timezone

from tenants.access import actors_for, effective_token_role
from tenants.models import Token

register = template.Library()


@register.filter
def with_roles_in_force(tokens: Collection[Token]) -> list[tuple[Token, str]]:
    """Pairs each token with the role in which it acts now, which is empty if it is suspended or a person's."""
    now = timezone.now()
    sponsors = actors_for({token.sponsor for token in tokens if token.sponsor}, now)
    return [(token, effective_token_role(token, now, sponsors) if token.tenant_id else "") for token in tokens]
