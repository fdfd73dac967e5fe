"""The specs of a tenant, its quotas and requests, its members, passwords and tokens."""

import math
from typing import Any

from django.contrib.auth.validators import UnicodeUsernameValidator
from django.utils import timezone
from rest_framework import serializers

from tenants.actor import Role, Scope
from tenants.hardware.accelerators import PROFILE_NAMES
from tenants.models import Pool, Quota, Tenant, Tier
from tenants.specs.base import ByName, Bytes, Cpu, Duration, StrictSerializer, gpu_count
from tenants.specs.times import End, Start

MAX_TREE_DEPTH = 5
MIN_WINDOW_S, MAX_WINDOW_S = 3_600, 366 * 86_400


class GroupRoleSpec(StrictSerializer):
    group = serializers.CharField(max_length=500)
    role = serializers.ChoiceField(Role.choices, default=Role.MEMBER.value)


class TenantSpec(StrictSerializer, serializers.ModelSerializer[Tenant]):
    parent = ByName(queryset=Tenant.objects.not_removed(), allow_null=True, required=False)  # type: ignore[assignment]
    cpu_limit = Cpu(
        source="cpu_limit_millis", allow_null=True, required=False, help_text="In a cluster; none if absent."
    )
    memory_limit = Bytes(
        source="memory_limit_bytes", allow_null=True, required=False, help_text="In a cluster; none if absent."
    )
    person_limit = gpu_count(
        min_value=1, allow_null=True, required=False, help_text="The most GPUs for one person; no cap if absent."
    )
    tiers = serializers.ListField(
        child=serializers.CharField(max_length=40), required=False, help_text="Those that it may use; all if absent."
    )
    mig_profiles = serializers.ListField(
        child=serializers.CharField(max_length=20),
        required=False,
        help_text="Those that it may use; all if absent, or none.",
    )
    default_cpu = Cpu(
        source="default_cpu_millis",
        required=False,
        help_text="For a pod that asks for none. At 1, one with GPUs gets their share of the node.",
    )
    default_memory = Bytes(
        source="default_memory_bytes",
        required=False,
        help_text="For a pod that asks for none. At 2Gi, one with GPUs gets their share of the node.",
    )
    min_cpu = Cpu(source="min_cpu_millis", allow_null=True, required=False, help_text="Of a pod; none if absent.")
    min_memory = Bytes(
        source="min_memory_bytes", allow_null=True, required=False, help_text="Of a pod; none if absent."
    )
    drain_protected = serializers.IntegerField(
        min_value=0, max_value=100, required=False, help_text="Per cent of its workers that a node drain must leave."
    )
    sso_groups = serializers.ListField(
        child=GroupRoleSpec(), max_length=100, required=False, help_text="Groups at the provider, and their roles here."
    )

    class Meta:
        model = Tenant
        fields = [
            *("name", "kind", "parent", "namespace", "description", "cpu_limit", "memory_limit", "person_limit"),
            *("group", "tiers", "mig_profiles", "default_cpu", "default_memory", "min_cpu", "min_memory"),
            *("drain_protected", "pod_security", "sso_groups"),
        ]
        extra_kwargs = {
            "namespace": {"help_text": "A team's Kubernetes namespace; team-NAME if absent."},
            "group": {"help_text": "The Kubernetes group that may use kubectl there; fairway:NAME if absent."},
            "pod_security": {"help_text": "Under privileged, the team's own pods can reach their hosts."},
        }

    def validate_group(self, group: str) -> str:
        if group.startswith("system:") or not group.isprintable():
            raise serializers.ValidationError("Name one of your own groups, on one line. system: is Kubernetes' own.")
        return group

    def validate_mig_profiles(self, names: list[str]) -> list[str]:
        if names != ["none"] and (unknown := [name for name in names if name not in PROFILE_NAMES]):
            raise serializers.ValidationError(
                f"{unknown[0]!r} is no MIG profile. Write them like 1g.10gb, or only none."
            )
        return list(dict.fromkeys(names))

    def validate_tiers(self, names: list[str]) -> list[str]:
        known = list(Tier.objects.values_list("name", flat=True))
        if unknown := [name for name in names if name not in known]:
            raise serializers.ValidationError(f"There is no tier named {unknown[0]!r}. They are {', '.join(known)}.")
        return list(dict.fromkeys(names))

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        for name, stored in (("cpu", "cpu_millis"), ("memory", "memory_bytes")):
            if (attrs.get(f"min_{stored}") or 0) > attrs.get(
                f"default_{stored}", getattr(Tenant(), f"default_{stored}")
            ):
                raise serializers.ValidationError({f"min_{name}": f"This is above default_{name}: raise that too."})
        if attrs.get("kind") == Tenant.Kind.DEPARTMENT:
            if attrs.get("namespace"):
                raise serializers.ValidationError({"namespace": "A department runs no jobs, so it has no namespace."})
        else:
            namespace = attrs["namespace"] = attrs.get("namespace") or f"team-{attrs['name']}"
            if namespace == "default" or namespace.startswith("kube-"):
                raise serializers.ValidationError({"namespace": f"{namespace} is reserved by Kubernetes."})
            teams = Tenant.objects.exclude(namespace="")  # SQLite uses the partial index only with this condition
            if owner := teams.filter(namespace=namespace).exclude(name=attrs["name"]).first():
                raise serializers.ValidationError({"namespace": f"{namespace} is the namespace of {owner}."})
        if parent := attrs.get("parent"):
            self._check_place(parent)
        return attrs

    def _check_place(self, parent: Tenant) -> None:
        """Refuses a parent that is a team, that would make a cycle, or under which the tree would be too deep."""
        if parent.is_team:
            raise serializers.ValidationError({"parent": f"{parent} is a team; only a department holds others."})
        depth, above = 1, Tenant.objects.filter(pk=parent.pk).first()
        while above is not None:
            if above == self.instance:
                raise serializers.ValidationError({"parent": f"{above} cannot be placed under itself."})
            depth, above = depth + 1, above.parent
        below = [self.instance] if self.instance else []
        while below := list(Tenant.objects.filter(parent__in=below)):
            depth += 1
        if depth > MAX_TREE_DEPTH:
            raise serializers.ValidationError({"parent": f"The tenant tree can be {MAX_TREE_DEPTH} deep at most."})


class QuotaSpec(StrictSerializer, serializers.ModelSerializer[Quota]):
    guaranteed = gpu_count(required=False)
    limit = gpu_count(allow_null=True, required=False, help_text="The most it may hold; the whole pool if absent.")
    weight = serializers.FloatField(min_value=0.001, max_value=10**7, required=False)
    lend_limit = gpu_count(allow_null=True, required=False, help_text="The most it lends; all idle GPUs if absent.")
    budget_hours = serializers.FloatField(
        min_value=0, max_value=10**12, allow_null=True, required=False, help_text="GPU-hours in the window."
    )
    budget_percent = serializers.FloatField(
        min_value=0, max_value=100, allow_null=True, required=False, help_text="Or a share of the pool's GPU-hours."
    )
    budget_window = Duration(source="budget_window_s", required=False, help_text="It rolls with the clock.")
    budget_hard = serializers.BooleanField(
        required=False, help_text="Past it nothing starts and there is no guarantee; else nothing borrows."
    )

    class Meta:
        model = Quota
        fields = [
            *("guaranteed", "limit", "weight", "lend_limit"),
            *("budget_hours", "budget_percent", "budget_window", "budget_hard"),
        ]

    def validate_budget_window(self, seconds: int) -> int:
        if not MIN_WINDOW_S <= seconds <= MAX_WINDOW_S:
            raise serializers.ValidationError("A window is between 1h and 366d.")
        return seconds

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        guaranteed = attrs.get("guaranteed", 0)
        for name in ("weight", "budget_hours", "budget_percent"):
            if not math.isfinite(attrs.get(name) or 0):
                raise serializers.ValidationError({name: "A valid number is required."})
        if attrs.get("budget_hours") is not None and attrs.get("budget_percent") is not None:
            raise serializers.ValidationError({"budget_percent": "Set this or budget_hours, and empty the other."})
        if attrs.get("limit") is not None and attrs["limit"] < guaranteed:
            raise serializers.ValidationError({"limit": f"The limit cannot be below the guarantee of {guaranteed}."})
        if (attrs.get("lend_limit") or 0) > guaranteed:
            raise serializers.ValidationError(
                {"lend_limit": f"It cannot lend more than its guarantee of {guaranteed}."}
            )
        return attrs


class QuotaRequestSpec(StrictSerializer):
    pool = ByName(queryset=Pool.objects.all())
    guaranteed = gpu_count(default=0, help_text="GPUs to add to the guarantee.")
    limit = gpu_count(required=False, allow_null=True, help_text="GPUs to add to the limit; as many, if absent.")
    starts_at = Start(if_absent="on approval", allow_today=True)
    ends_at = End(required=False, allow_null=True, help_text="A date alone includes that day. Never, if absent.")
    reason = serializers.CharField(max_length=2000)

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if attrs.get("limit") is None:
            attrs["limit"] = attrs["guaranteed"]
        if not attrs["guaranteed"] and not attrs["limit"]:
            raise serializers.ValidationError({"guaranteed": "Ask for at least one GPU."})
        if attrs["limit"] < attrs["guaranteed"]:
            raise serializers.ValidationError({"limit": "The limit must rise by at least as much as the guarantee."})
        if attrs.get("ends_at") and attrs["ends_at"] <= max(attrs.get("starts_at") or timezone.now(), timezone.now()):
            raise serializers.ValidationError({"ends_at": "The end must be in the future, and after the start."})
        return attrs


class ApprovalSpec(StrictSerializer):
    guaranteed = gpu_count(required=False, allow_null=True, help_text="Less than was asked for, to reduce it.")
    limit = gpu_count(required=False, allow_null=True, help_text="Reduced along with the guarantee, if absent.")
    note = serializers.CharField(max_length=2000, allow_blank=True, default="")


class RefusalSpec(StrictSerializer):
    note = serializers.CharField(max_length=2000, error_messages=dict.fromkeys(("required", "blank"), "Say why."))


class MemberSpec(StrictSerializer):
    username = serializers.CharField(max_length=150, validators=[UnicodeUsernameValidator()])
    role = serializers.ChoiceField(Role.choices)


class PersonSpec(StrictSerializer):
    username = serializers.CharField(max_length=150, validators=[UnicodeUsernameValidator()])
    admin = serializers.BooleanField(required=False)


class TokenSpec(StrictSerializer):
    name = serializers.CharField(max_length=100)
    role = serializers.ChoiceField(Role.choices, default=Role.MEMBER, help_text="For a team's token.")
    scopes = serializers.ListField(
        child=serializers.ChoiceField(Scope.values), default=list, help_text="All that its role allows, if absent."
    )
    highest_tier = ByName(
        queryset=Tier.objects.all(), default=None, allow_null=True, help_text="For a team's token; any, if absent."
    )
    expires_in = Duration(
        required=False, allow_null=True, help_text="If absent, 90d for a person's and never for a team's."
    )

    def validate_scopes(self, scopes: list[str]) -> list[str]:
        return [scope for scope in Scope.values if scope in scopes]


class RotationSpec(StrictSerializer):
    overlap = Duration(allow_zero=True, default=24 * 3600, help_text="How long the old token works on; 1d if absent.")
    expires_in = Duration(required=False, allow_null=True, help_text="The old one's whole lifetime, if absent.")
