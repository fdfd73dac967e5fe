"""The base classes and query filters of the API's views.

A view parses its input, fetches through `visible_to`, calls an action and serializes the result.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, cast
from urllib.parse import quote

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from rest_framework import mixins, serializers, viewsets
from rest_framework.request import Request
from rest_framework.response import Response

from tenants.actor import Actor, Scope
from tenants.api.auth import actor_of
from tenants.api.pagination import CursorPages
from tenants.errors import NotFound, Refusal
from tenants.models import Tenant, User
from tenants.models.audit import actor_names_like
from tenants.specs.base import StrictSerializer, shared, validated_as
from tenants.specs.times import End, Time

PAGING = ("cursor", "page_size")


class LengthRequired(Refusal):
    status = 411


class NoParameters(StrictSerializer):
    pass


class Endpoint(viewsets.GenericViewSet[Any]):
    # The base of every API viewset, which validates the query string and lists only what the actor may see.
    # The docstring is published in the OpenAPI schema.
    """`parameters` holds the spec of each action's query. Any other parameter is refused, never ignored."""

    parameters: ClassVar[Mapping[str, type[StrictSerializer]]] = {}
    scopes: ClassVar[Mapping[str, Scope | None]] = {}  # by action, where it is not `read` or `manage`
    paged: ClassVar[Sequence[str]] = ("list",)  # the actions that answer in pages
    pagination_class = CursorPages
    ordering = "-pk"  # of a list; unique, as a cursor needs
    lookup_url_kwarg: str | None = "id"
    lookup_value_converter = "int"

    @property
    def actor(self) -> Actor:
        return actor_of(self.request)

    @property
    def body(self) -> dict[str, Any]:
        return dict(self.request.data)  # the parser takes only objects

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        if isinstance(actor := cast(object, request.auth), Actor) and actor.warning:
            self.headers["Fairway-Warning"] = quote(actor.warning, safe=" ,@+")  # a name need not be ASCII
        if "\0" in request.path:
            raise NotFound
        if "Transfer-Encoding" in request.headers and not request.headers.get("Content-Length"):
            # Django would read such a body as empty, and an empty approval grants everything.
            raise LengthRequired("length_required", "Send the body with a Content-Length, not in chunks.")
        if "username" in self.kwargs:
            self.kwargs["username"] = User.objects.resolve_username(self.kwargs["username"])
        self.query: dict[str, Any] = self._read_query() if self.action else {}

    def _read_query(self) -> Any:
        spec = self.parameters.get(self.action, NoParameters)
        repeatable = [name for name, field in shared(spec).fields.items() if isinstance(field, serializers.ListField)]
        given = {
            name: values if name in repeatable or len(values) > 1 else values[0]
            for name, values in self.request.query_params.lists()
            if not (self.action in self.paged and name in PAGING)
        }
        return validated_as(spec, given)

    def get_queryset(self) -> QuerySet[Any]:
        rows: Any = super().get_queryset()
        visible: QuerySet[Any] = rows.visible_to(self.actor)
        return visible

    def filter_queryset(self, queryset: QuerySet[Any]) -> QuerySet[Any]:
        """Filters a list by its query parameters, each of which has its ORM lookup as its `source`."""
        return queryset.filter(**self.query) if self.action == "list" else queryset

    def respond(self, row: Any, status: int = 200) -> Response:
        """Returns a response with this row, as the view's serializer writes it."""
        return Response(self.get_serializer(row).data, status)


class Resource(mixins.ListModelMixin, mixins.RetrieveModelMixin, Endpoint):
    """An endpoint whose rows can be listed, and read one at a time."""


class TenantResource(Resource):
    """A resource under `tenants/{tenant}/`, which has only that tenant's rows."""

    ordering = "pk"

    def tenant(self) -> Tenant:
        return get_object_or_404(Tenant.objects.visible_to(self.actor), name=self.kwargs["tenant"])

    def get_queryset(self) -> QuerySet[Any]:
        return super().get_queryset().filter(tenant=self.tenant())


def get_actor_cache(serializer: serializers.BaseSerializer[Any]) -> dict[int, Actor]:
    """Returns the cache of people's rights that all rows of one response share, so that each person is read once."""
    cache: dict[int, Actor] = cast(dict[str, Any], serializer.context).setdefault("actors", {})
    return cache


class LowerCase(serializers.CharField):
    def to_internal_value(self, data: Any) -> str:
        return super().to_internal_value(data).lower()


class ActorNames(serializers.CharField):
    """Converts a name to all the recorded names that match it in any case."""

    def run_validation(self, data: Any = serializers.empty) -> Any:
        return actor_names_like(super().run_validation(data))


def name_filter(lookup: str) -> serializers.CharField:
    """Returns a filter for a name that is stored in lower case, as those of tenants, pools, clusters and tiers are."""
    return LowerCase(source=lookup, required=False, max_length=200)


def text_filter(lookup: str) -> serializers.CharField:
    return serializers.CharField(source=lookup, required=False, max_length=200)


def actor_filter(field: str) -> serializers.CharField:
    return ActorNames(source=f"{field}__in", required=False, max_length=200)


def since_filter(field: str) -> Time:
    return Time(source=f"{field}__gte", required=False)


def until_filter(field: str) -> End:
    return End(source=f"{field}__lt", required=False, help_text="A date alone includes that day.")


def choice_filter(field: str, choices: list[str]) -> serializers.ListField:
    return serializers.ListField(
        source=f"{field}__in",
        child=serializers.ChoiceField(choices),
        required=False,
        help_text="Repeat it for several.",
    )
