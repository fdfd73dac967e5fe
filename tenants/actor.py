"""The `Actor`, who is a person or a token with their rights, and the one rule for which rows they may see."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import ClassVar, Protocol, Self, TypeVar

from django.db import models

from tenants.db.large_fields import DeferringQuerySet
from tenants.errors import Forbidden, NotFound

Row = TypeVar("Row", bound=models.Model)


class Role(models.TextChoices):
    """A role in a tenant. Each may do all that the ones before it may."""

    VIEWER = "viewer"
    MEMBER = "member"
    LEAD = "lead"

    @property
    def rank(self) -> int:
        return list(Role).index(self)

    @classmethod
    def lowest(cls, roles: Iterable[str]) -> str:
        """Returns the lowest of these roles. Empty stands for no role."""
        return min(roles, key=["", *cls.values].index)

    @classmethod
    def highest(cls, roles: Iterable[str]) -> str:
        """Returns the highest of these roles. Empty stands for no role."""
        return max(roles, key=["", *cls.values].index, default="")


class Scope(models.TextChoices):
    """A group of API calls to which a token can be limited. A scope never adds to the token's role."""

    READ = "read"
    SUBMIT = "submit"  # writes to jobs, sweeps and templates, other than cancelling and reordering
    CANCEL = "cancel"
    MANAGE = "manage"  # every other write


class HasPriority(Protocol):
    """The part of a `Tier` that this module needs, since it cannot import the models."""

    @property
    def priority(self) -> int: ...


@dataclass(frozen=True)
class Actor:
    """Whoever performs an action, with the rights that they have for this request."""

    name: str
    user_id: int | None = None
    token_id: int | None = None  # set only for a team's token; a personal one acts as its user
    is_admin: bool = False
    roles: Mapping[int, Role] = field(default_factory=dict, hash=False)  # by tenant id, inherited roles included
    inherited: frozenset[int] = frozenset()  # the tenants in which its only role comes from a department above
    # The restrictions of the token that authenticated the request, if one did.
    scopes: tuple[str, ...] = ()  # empty: all of them
    highest_tier: HasPriority | None = None
    expires_at: datetime | None = field(default=None, compare=False)
    warning: str = field(default="", compare=False)  # when the token will stop working and what to do, if that is soon
    # The person who is accountable for a team's token.
    sponsor_id: int | None = None
    sponsor: str = ""

    @property
    def person_id(self) -> int | None:
        """The id of the person who is accountable: the user, or the sponsor of a team's token."""
        return self.user_id or self.sponsor_id

    def has_role(self, role: Role, tenant_id: int) -> bool:
        return self.is_admin or (tenant_id in self.roles and self.roles[tenant_id].rank >= role.rank)

    def tenant_ids(self, role: Role = Role.VIEWER) -> list[int]:
        return [tenant_id for tenant_id, held in self.roles.items() if held.rank >= role.rank]

    def require(self, role: Role, tenant_id: int) -> None:
        """Raises Forbidden unless the actor has this role in the tenant, or NotFound if they may not even see it."""
        if not self.has_role(Role.VIEWER, tenant_id):
            raise NotFound
        if not self.has_role(role, tenant_id):
            raise Forbidden(f"This needs the {role} role; you are a {self.roles[tenant_id]} here.")

    def has_scope(self, scope: Scope) -> bool:
        return not self.scopes or scope in self.scopes

    def require_scope(self, scope: Scope) -> None:
        if not self.has_scope(scope):
            raise Forbidden(f"This needs the {scope} scope; the token has {', '.join(self.scopes)}.", "missing_scope")

    def may_use(self, tier: HasPriority) -> bool:
        return self.highest_tier is None or tier.priority <= self.highest_tier.priority

    def require_tier(self, tier: HasPriority) -> None:
        if not self.may_use(tier):
            text = f"Tier {tier} is above this token's highest, {self.highest_tier}."
            raise Forbidden(text, "tier_too_high", field="tier")

    def require_admin(self) -> None:
        if not self.is_admin:
            raise Forbidden("Only an admin can do this.")


SCHEDULER = Actor("scheduler", is_admin=True)
COMMAND_LINE = Actor("command line", is_admin=True)


class TenantOwnedQuerySet(DeferringQuerySet[Row]):
    """The base for rows that belong to a tenant. Every read made for a person or a token starts from `visible_to`."""

    tenant_path: ClassVar[str] = "tenant"

    def visible_to(self, actor: Actor, role: Role = Role.VIEWER) -> Self:
        return self if actor.is_admin else self.filter(**{f"{self.tenant_path}__in": actor.tenant_ids(role)})
