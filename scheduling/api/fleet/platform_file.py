"""Routes for the platform file as a whole, and for removing a cluster, a pool or a tier."""

from collections.abc import Callable
from typing import Any, ClassVar

from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from scheduling.actions.fleet.removal import remove_cluster, remove_pool, remove_tier
from scheduling.api.quotas.approvals import DryRunOption, ExposedByChangeSerializer
from scheduling.control.tenants.platform_file import AppliedFile, apply_platform_file
from tenants.actions.platform_file import PlatformSpec, export_platform
from tenants.api.base import Endpoint
from tenants.models import AuditEntry, Cluster, Pool, Tier
from tenants.specs.base import StrictSerializer, validated


class PlatformFileSpec(StrictSerializer):
    file = serializers.CharField(trim_whitespace=False, allow_blank=True, help_text="Its text, as YAML or JSON.")
    prune = serializers.BooleanField(default=False, help_text="Remove or reset what its sections leave out.")


class PlatformChangeSerializer(serializers.ModelSerializer[AuditEntry]):
    class Meta:
        model = AuditEntry
        fields = read_only_fields = ["action", "target", "old", "new"]


class ExposedByFileSerializer(ExposedByChangeSerializer):
    size = serializers.CharField(source="job.size")


class AppliedFileSerializer(serializers.Serializer[AppliedFile]):
    changes = PlatformChangeSerializer(many=True)
    exposed = ExposedByFileSerializer(many=True, source="preview.exposed", help_text="Only in a dry run.")
    spent_budgets = serializers.SerializerMethodField(help_text="A sentence on each. Only in a dry run.")

    def get_spent_budgets(self, applied: AppliedFile) -> list[str]:
        return [str(budget) for budget in applied.preview.budgets if budget.is_spent]


class Platform(Endpoint):
    """Exports and applies the platform file, which declares clusters, pools, tiers and tenants. For admins."""

    parameters = {"apply": DryRunOption}

    @extend_schema(responses=PlatformSpec)
    @action(detail=False)
    def export(self, request: Request) -> Response:
        """The present settings."""
        return Response(export_platform(actor=self.actor))

    @extend_schema(request=PlatformFileSpec, responses={200: AppliedFileSerializer})
    @action(detail=False, methods=["post"], serializer_class=AppliedFileSerializer)
    def apply(self, request: Request) -> Response:
        """Apply all of a file, or none of it."""
        self.actor.require_admin()
        sent = validated(PlatformFileSpec(data=self.body))
        return self.respond(
            apply_platform_file(sent["file"].encode(), prune=sent["prune"], actor=self.actor, **self.query)
        )


class Removal(Endpoint):
    remove_row: ClassVar[Callable[..., None]]
    queryset: Any
    lookup_url_kwarg, lookup_value_converter = "name", "slug"

    @extend_schema(request=None, responses={204: None})
    @action(detail=True, methods=["post"])
    def remove(self, request: Request, name: str) -> Response:
        """Removes an unused cluster, pool or tier. One that is in use is refused with the cause. For admins."""
        self.remove_row(get_object_or_404(self.queryset.all(), name=name), actor=self.actor)
        return Response(status=204)


class ClusterRemoval(Removal):
    queryset, remove_row = Cluster.objects.all(), staticmethod(remove_cluster)


class PoolRemoval(Removal):
    queryset, remove_row = Pool.objects.all(), staticmethod(remove_pool)


class TierRemoval(Removal):
    queryset, remove_row = Tier.objects.all(), staticmethod(remove_tier)
