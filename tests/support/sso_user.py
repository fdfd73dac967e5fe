"""Signs in `ada`, a user of single sign-on who has no password, and creates her tokens."""

from tenants.actions.access.sso import sign_in
from tenants.actions.access.tokens import create_token
from tenants.actor import COMMAND_LINE
from tenants.specs.people import Identity

ISSUER = "https://id.example.com"
LONG = {"expires_in": "1000d"}


def sign_in_with_groups(*groups):
    """Signs ada in as the portal does once the provider has answered. tests/tenants/signin tests the whole flow."""
    return sign_in(Identity(ISSUER, "s1", "ada", "ada@example.com", frozenset(groups)))


def team_token(world, by="ada", **values):
    """Creates a token of vision with the role of lead, and returns it with its secret.

    With `by` empty, it is created on the command line.
    """
    actor = world.actor(by) if by else COMMAND_LINE
    return create_token(world.tenant("vision"), {"name": "ci", "role": "lead", **values}, actor=actor)


def own_token(world):
    """Creates a personal token for ada, and returns its secret."""
    return create_token(world.user("ada"), {"name": "laptop", **LONG}, actor=world.actor("ada"))[1]
