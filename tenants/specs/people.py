"""The specs of a person's details and removal and of requests for a team, and the `Identity` of single sign-on."""

from dataclasses import dataclass

from rest_framework import serializers

from tenants.models import Tenant
from tenants.models.named import dns_label
from tenants.specs.base import ByName, StrictSerializer


@dataclass(frozen=True)
class Identity:
    """A person as the provider knows them.

    Only the issuer and subject identify them, since people can choose the rest.
    """

    issuer: str
    subject: str
    name: str
    email: str
    groups: frozenset[str]


class EmailSpec(StrictSerializer):
    email = serializers.EmailField(max_length=254, allow_blank=True, help_text="For notifications; none if empty.")


class PersonChangeSpec(StrictSerializer):
    email = serializers.EmailField(max_length=254, allow_blank=True, required=False)
    sso_subject = serializers.CharField(
        max_length=255, allow_blank=True, required=False, help_text="Whoever has this `sub` at the provider is them."
    )
    admin = serializers.BooleanField(required=False)


class RemovalSpec(StrictSerializer):
    keep_jobs = serializers.BooleanField(default=False, help_text="Otherwise their unfinished jobs are cancelled.")
    keep_team_tokens = serializers.BooleanField(
        default=False,
        help_text="You sponsor those that they did. Otherwise those that they made, and so have seen, are revoked.",
    )


class TeamRequestSpec(StrictSerializer):
    name = serializers.CharField(max_length=40, validators=[dns_label])
    description = serializers.CharField(max_length=200, allow_blank=True, default="")
    reason = serializers.CharField(max_length=2000)


class TeamApprovalSpec(StrictSerializer):
    name = serializers.CharField(max_length=40, required=False, help_text="The one that was asked for, if absent.")
    parent = ByName(  # type: ignore[assignment]
        queryset=Tenant.objects.not_removed().filter(kind=Tenant.Kind.DEPARTMENT), allow_null=True, required=False
    )
    note = serializers.CharField(max_length=2000, allow_blank=True, default="")
