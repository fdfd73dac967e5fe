"""The names under which people and tokens are recorded on jobs and in the audit log."""

from tenants.models.token import Token
from tenants.models.user import User

TOKEN_SUFFIX = " (token)"


def actor_names_like(typed: str) -> list[str]:
    """Returns the recorded names that differ from this one only by case, so that a filter can use their index."""
    names = {typed, typed.lower(), *User.objects.filter(username__iexact=typed).values_list("username", flat=True)}
    if typed.lower().endswith(TOKEN_SUFFIX):
        tokens = Token.objects.filter(name__iexact=typed[: -len(TOKEN_SUFFIX)])
        names |= {name + TOKEN_SUFFIX for name in tokens.values_list("name", flat=True)}
    return sorted(names)
