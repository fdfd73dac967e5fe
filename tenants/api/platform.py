"""The API for what an admin declares: clusters, pools, tiers and tenants."""

from collections.abc import Callable
from typing import Any, ClassVar

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from tenants.actions.fleet import save_cluster, save_pool, save_tier
from tenants.actions.tenants import save_tenant
from tenants.api.base import Resource, choice_filter, name_filter
from tenants.formats.credentials import masked
from tenants.models import Cluster, Pool, Tenant, Tier
from tenants.specs.base import StrictSerializer
from tenants.specs.fleet import ClusterSpec, TierSpec
from tenants.specs.pools import PoolSpec
from tenants.specs.tenant import TenantSpec


class PlatformResource(Resource):
    save: ClassVar[Callable[..., Any]]  # the action that creates or changes a row
    ordering = lookup_field = lookup_url_kwarg = "name"
    lookup_value_converter = "slug"

    def create(self, request: Request) -> Response:
        """For admins."""
        return self.respond(self.save(None, self.body, actor=self.actor), 201)

    def partial_update(self, request: Request, name: str) -> Response:
        """For admins. Fields that are left out keep their values."""
        return self.respond(self.save(self.get_object(), self.body, actor=self.actor))


class SharedResource(PlatformResource):
    """Belongs to no tenant, so any token may read it."""

    def get_queryset(self) -> QuerySet[Any]:
        assert isinstance(self.queryset, QuerySet)
        return self.queryset.all()


class ClusterSerializer(ClusterSpec):
    """`kubeconfig`, `context` and the `prometheus_` fields are shown to admins only."""

    def to_representation(self, instance: Cluster) -> dict[str, Any]:
        written: dict[str, Any] = super().to_representation(instance)
        if not self.context["view"].actor.is_admin:
            del written["kubeconfig"], written["context"]
            del written["prometheus_url"], written["prometheus_token_file"], written["prometheus_selector"]
        return written


@extend_schema_view(create=extend_schema(request=ClusterSpec), partial_update=extend_schema(request=ClusterSpec))
class Clusters(SharedResource):
    """A backend, and its topology levels."""

    queryset = Cluster.objects.all()
    serializer_class = ClusterSerializer
    save = staticmethod(save_cluster)


class PoolSerializer(PoolSpec):
    gpus = serializers.IntegerField(read_only=True, allow_null=True, help_text="What guarantees must fit in.")

    class Meta(PoolSpec.Meta):
        fields = [*PoolSpec.Meta.fields, "gpus"]

    def to_representation(self, instance: Pool) -> dict[str, Any]:
        """Returns the pool, with the credentials in its `pod` masked for all but admins."""
        written: dict[str, Any] = super().to_representation(instance)
        return written if self.context["view"].actor.is_admin else written | {"pod": masked(written["pod"])}


class PoolFilters(StrictSerializer):
    cluster = name_filter("cluster__name")


@extend_schema_view(create=extend_schema(request=PoolSpec), partial_update=extend_schema(request=PoolSpec))
class Pools(SharedResource):
    """A cluster's nodes that have one GPU model and match a selector."""

    queryset = Pool.objects.select_related("cluster")
    serializer_class = PoolSerializer
    parameters = {"list": PoolFilters}
    save = staticmethod(save_pool)


class Tiers(SharedResource):
    """A job's priority inside its team, and how it may be stopped."""

    queryset = Tier.objects.all()
    serializer_class = TierSpec
    save = staticmethod(save_tier)


class TenantFilters(StrictSerializer):
    kind = choice_filter("kind", Tenant.Kind.values)
    parent = name_filter("parent__name")  # type: ignore[assignment]  # the metaclass moves declared fields aside


class Tenants(PlatformResource):
    """The departments and teams in which you have a role."""

    queryset = Tenant.objects.not_removed().select_related("parent")
    serializer_class = TenantSpec
    parameters = {"list": TenantFilters}
    save = staticmethod(save_tenant)
