"""Applies and exports the platform file, which declares clusters, pools, tiers and tenants in one document."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

from django.db import transaction
from django.db.models import Model
from rest_framework import serializers

from tenants.actions.access.members import set_member
from tenants.actions.fleet import refuse_overlap, save_cluster, save_tier, write_pool
from tenants.actions.quotas.guarantees import Overcommitted, platform_change
from tenants.actions.tenants import save_tenant, set_quota
from tenants.actor import Actor
from tenants.errors import Invalid, Location
from tenants.models import AuditEntry, Cluster, Pool, Quota, Tenant, Tier
from tenants.specs.base import StrictSerializer, validated
from tenants.specs.fleet import ClusterSpec, TierSpec
from tenants.specs.pools import PoolSpec
from tenants.specs.tenant import QuotaSpec, TenantSpec

MAX_BYTES = 16 * 2**20
Entry = tuple[str, dict[str, Any]]  # its path in the file, and its fields
Sections = Mapping[str, list[Entry]]
Spec = type[serializers.ModelSerializer[Any]]
Complete = Callable[[Spec, Model | None, dict[str, Any]], dict[str, Any]]
# These have no default or cannot change, and a cluster's mode is changed by commands of its own.
NEVER_RESET = {"name", "backend", "mode", "cluster", "model", "priority", "kind", "namespace"}


def _section() -> serializers.ListField:
    return serializers.ListField(child=serializers.DictField(), required=False, allow_null=True)


class PlatformSpec(StrictSerializer):
    clusters = _section()
    pools = _section()
    tiers = _section()
    tenants = _section()


class NamedEntry(serializers.Serializer[Any]):
    """Reads only an entry's name, by which it is looked up before its other keys are checked."""

    name = serializers.CharField()

    def to_internal_value(self, data: Any) -> Any:
        keys = {key[:100].lower(): key for key in data}
        if "name" not in data and (misspelt := get_close_matches("name", keys, n=1, cutoff=0.7)):
            raise serializers.ValidationError({keys[misspelt[0]]: "Unknown field. Did you mean name?"})
        return super().to_internal_value(data)


class TenantEntry(StrictSerializer):
    """A tenant's entry: its own fields, which `save_tenant` checks, and its quotas and members."""

    def get_fields(self) -> dict[str, Any]:
        own = {name: serializers.JSONField(required=False, allow_null=True) for name in TenantSpec.Meta.fields}
        return own | super().get_fields()

    quotas = serializers.DictField(child=serializers.DictField(), required=False, allow_null=True)
    members = serializers.DictField(child=serializers.CharField(), required=False, allow_null=True)


def apply_platform(document: Any, *, actor: Actor, dry_run: bool = False) -> list[AuditEntry]:
    """Applies all of a platform file or none, and returns the changes. What the file leaves out is left alone."""
    actor.require_admin()
    sections = read_sections(document)
    with tracked_change(sections, actor, dry_run=dry_run) as changes:
        save_sections(sections, actor)
    return changes


def read_sections(document: Any) -> Sections:
    """Returns the entries of each section that the file has. Only their names are checked so far."""
    sections = validated(PlatformSpec(data=document))
    return {name: _entries(name, listed) for name, listed in sections.items() if listed is not None}


@contextmanager
def tracked_change(sections: Sections, actor: Actor, *, dry_run: bool) -> Iterator[list[AuditEntry]]:
    """Runs a block as one change of the platform. The list that it yields gets the audit entries when it ends."""
    changes: list[AuditEntry] = []
    with transaction.atomic():
        with _locating_overcommitment(sections), platform_change():
            last_entry = AuditEntry.objects.values_list("pk", flat=True).first() or 0
            yield changes
        changes += AuditEntry.objects.filter(pk__gt=last_entry, actor=actor.name).order_by("pk")
        transaction.set_rollback(dry_run)


def save_sections(sections: Sections, actor: Actor, *, resets: bool = False) -> None:
    """Creates or changes each entry. With `resets`, a field that an entry leaves out goes back to its default."""
    complete = _with_defaults if resets else _as_given
    for path, values in sections.get("clusters", ()):
        with _errors_under(path):
            cluster = Cluster.objects.filter(name=values["name"]).first()
            save_cluster(cluster, complete(ClusterSpec, cluster, values), actor=actor)
    _apply_pools(sections.get("pools", []), complete, actor)
    for path, values in sections.get("tiers", ()):
        with _errors_under(path):
            tier = Tier.objects.filter(name=values["name"]).first()
            save_tier(tier, complete(TierSpec, tier, values), actor=actor)
    for path, values in _parents_first(sections.get("tenants", [])):
        with _errors_under(path):
            _apply_tenant(values, complete, actor)


def _as_given(spec: Spec, row: Model | None, values: dict[str, Any]) -> dict[str, Any]:
    return values


def _with_defaults(spec: Spec, row: Model | None, values: dict[str, Any]) -> dict[str, Any]:
    """Returns an entry with the values that a new row would get for the fields that it leaves out."""
    if row is None:
        return values
    defaults = {name: value for name, value in spec(type(row)()).data.items() if name not in NEVER_RESET}
    if isinstance(row, Tier):
        defaults["can_borrow"] = values.get("preemptible", True)
    return defaults | values


def export_platform(*, actor: Actor) -> dict[str, Any]:
    """Returns the present settings as a platform file. Grants and tokens are not settings."""
    actor.require_admin()
    tenants = (
        Tenant.objects.not_removed().select_related("parent").prefetch_related("quotas__pool", "memberships__user")
    )
    return {
        "clusters": [_without_empty(ClusterSpec(cluster).data) for cluster in Cluster.objects.all()],
        "pools": [_without_empty(PoolSpec(pool).data) for pool in Pool.objects.select_related("cluster")],
        "tiers": [_without_empty(TierSpec(tier).data) for tier in Tier.objects.all()],
        "tenants": [
            _without_empty(
                {
                    **TenantSpec(tenant).data,
                    "quotas": {quota.pool.name: dict(QuotaSpec(quota).data) for quota in tenant.quotas.all()},
                    "members": {
                        one.user.username: role for one in tenant.memberships.all() if (role := one.permanent_role)
                    },
                }
            )
            for tenant in tenants
        ],
    }


def _without_empty(values: Mapping[str, Any]) -> dict[str, Any]:
    """Drops empty text and mappings. Null stays, since it is how a cap is removed."""
    return {name: value for name, value in values.items() if value not in ("", {})}


def _entries(section: str, listed: list[dict[str, Any]]) -> list[Entry]:
    entries: dict[str, Entry] = {}
    for index, values in enumerate(listed):
        path = f"{section}.{index}"
        with _errors_under(path):
            name = validated(NamedEntry(data=values))["name"]
            if name in entries:
                raise Invalid({"name": f"{name} is listed twice."})
        entries[name] = (path, {**values, "name": name})
    return list(entries.values())


def _parents_first(entries: list[Entry]) -> Iterator[Entry]:
    """Yields the tenants' entries, each after its parent's.

    A new tenant that is named as a parent becomes a department.
    """
    parents = {str(values.get("parent")) for _, values in entries}
    known = set(Tenant.objects.values_list("name", flat=True))
    while entries:
        pending = {values["name"] for _, values in entries}
        ready = [entry for entry in entries if str(entry[1].get("parent")) not in pending]
        if not ready:
            raise Invalid({f"{entries[0][0]}.parent": "Its parents lead round in a circle."})
        entries = [entry for entry in entries if str(entry[1].get("parent")) in pending]
        for path, values in ready:
            holds_others = values["name"] in parents and values["name"] not in known
            yield path, {"kind": Tenant.Kind.DEPARTMENT, **values} if holds_others else values


def _apply_pools(entries: list[Entry], complete: Complete, actor: Actor) -> None:
    """Saves all pools before it looks for an overlap, so that one file can split a pool or swap two selectors."""
    saved = []
    for path, values in entries:
        with _errors_under(path):
            pool = Pool.objects.filter(name=values["name"]).first()
            saved.append((path, write_pool(pool, complete(PoolSpec, pool, values), actor=actor)))
    for path, each in reversed(saved):  # of two that overlap, the later is at fault
        with _errors_under(path):
            refuse_overlap(each)


def _apply_tenant(values: dict[str, Any], complete: Complete, actor: Actor) -> None:
    own = validated(TenantEntry(data=values))
    quotas, members = own.pop("quotas", None) or {}, own.pop("members", None) or {}
    stored = Tenant.objects.filter(name=own["name"]).first()
    tenant = save_tenant(stored, complete(TenantSpec, stored, own), actor=actor)
    pools = Pool.objects.in_bulk(field_name="name")
    for name, quota in quotas.items():
        with _errors_under(f"quotas.{name}"):
            if name not in pools:
                hint = "".join(f" Did you mean {near}?" for near in get_close_matches(name[:100].lower(), pools, n=1))
                raise Invalid({"": f"There is no pool named {name!r}.{hint}"})
            set_quota(tenant, pools[name], complete(QuotaSpec, Quota(), quota), actor=actor)
    listed: dict[int, str] = {}
    for username, role in members.items():
        with _errors_under(f"members.{username}"):
            person_id = set_member(tenant, {"username": username, "role": role}, actor=actor).user_id
            if listed.setdefault(person_id, username) != username:
                raise Invalid({"": f"This is the same person as {listed[person_id]}: names ignore case."})


@contextmanager
def _errors_under(path: str) -> Iterator[None]:
    """Prefixes the fields of a refusal raised inside the block with this path in the file."""
    try:
        yield
    except Invalid as error:
        raise Invalid({f"{path}.{field}".rstrip("."): text for field, text in error.problems.items()}) from None


@contextmanager
def _locating_overcommitment(sections: Sections) -> Iterator[None]:
    """Points an overcommitment at the last guarantee in the file that changes the total."""
    try:
        yield
    except Overcommitted as error:
        pool, department = error.found.pool, error.found.department
        standing = dict(Quota.objects.filter(pool__name=pool).values_list("tenant__name", "guaranteed"))
        parents = dict(Tenant.objects.values_list("name", "parent__name"))
        for path, values in sections.get("tenants", ()):
            name, quota = values["name"], (values.get("quotas") or {}).get(pool, {})
            counts = department in (None, name, values.get("parent", parents.get(name)))
            if counts and "guaranteed" in quota and str(quota["guaranteed"]) != str(standing.get(name, 0)):
                error.relocate({"": Location(f"{path}.quotas.{pool}.guaranteed")})
        raise
