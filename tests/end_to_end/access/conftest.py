"""`ada` leads vision through a group of single sign-on, and has no password."""

import pytest

from tenants.actions.people import create_token
from tenants.actions.sso import sign_in
from tenants.actions.tenants import save_tenant
from tenants.actor import COMMAND_LINE
from tenants.specs.people import Identity
from tests.portal.notifications.conftest import receiver, smtp, world

__all__ = ["receiver", "smtp", "world"]

ISSUER = "https://id.example.com"
LONG = {"expires_in": "1000d"}


def signs_in(*groups):
    """As the portal does once the provider has answered. tests/signin takes the whole flow."""
    return sign_in(Identity(ISSUER, "s1", "ada", "ada@example.com", frozenset(groups)))


def team_token(world, by="ada", **values):
    """Returns a lead's token of vision, and its secret. With `by` empty, it is made on the command line."""
    actor = world.actor(by) if by else COMMAND_LINE
    return create_token(world.tenant("vision"), {"name": "ci", "role": "lead", **values}, actor=actor)


def own_token(world):
    return create_token(world.user("ada"), {"name": "laptop", **LONG}, actor=world.actor("ada"))[1]


@pytest.fixture
def ada(world, settings):
    settings.FAIRWAY_OIDC_ISSUER, settings.FAIRWAY_OIDC_ADMIN_GROUPS = ISSUER, ["ops"]
    save_tenant(world.tenant("vision"), {"sso_groups": [{"group": "leads", "role": "lead"}]}, actor=COMMAND_LINE)
    return signs_in("leads")
