"""The API for the inbox, deliveries, preferences, webhooks and their allowed hosts."""

from datetime import tzinfo
from functools import cached_property
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from portal.notifications import actions
from portal.notifications.events import JOB_TOPIC_PREFIX, Kind
from portal.notifications.models import AllowedHost, Delivery, Notification, Webhook
from portal.notifications.specs import HostSpec, PreferencesSpec, WebhookChangeSpec, WebhookSpec
from portal.notifications.sponsors import why_suspended
from portal.notifications.times import get_user_zone, in_zone
from tenants.api.base import Endpoint, Resource, choice_filter, get_actor_cache, name_filter
from tenants.errors import NotFound
from tenants.models import Tenant
from tenants.specs.base import StrictSerializer, validated

MESSAGE = ["id", "at", "kind", "topic", "tenant", "title", "text", "count", "path"]


class NotificationSerializer(serializers.ModelSerializer[Notification]):
    tenant = serializers.CharField(source="tenant.name", allow_null=True)
    text = serializers.CharField()
    jobs = serializers.SerializerMethodField()

    class Meta:
        model = Notification
        fields = read_only_fields = [*MESSAGE, "jobs", "read_at"]

    def get_jobs(self, notification: Notification) -> list[int]:
        """The ids of the jobs that it counts."""
        return [job_id for [job_id] in notification.subjects] if notification.topic.startswith(JOB_TOPIC_PREFIX) else []

    @cached_property
    def _zone(self) -> tzinfo:
        return get_user_zone(self.context["view"].actor.user_id)

    def to_representation(self, instance: Notification) -> dict[str, Any]:
        written = super().to_representation(instance)
        return written | {name: in_zone(written[name], self._zone) for name in ("title", "text")}


class NotificationFilters(StrictSerializer):
    kind = choice_filter("kind", Kind.values)
    unread = serializers.BooleanField(source="read_at__isnull", required=False)


class ReadingSpec(StrictSerializer):
    ids = serializers.ListField(
        child=serializers.IntegerField(min_value=1, max_value=2**63 - 1),
        max_length=1000,
        required=False,
        help_text="All, if absent.",
    )


class Notifications(mixins.ListModelMixin, Endpoint):
    """Your inbox. A team's token has none."""

    queryset = Notification.objects.select_related("tenant")
    serializer_class = NotificationSerializer
    parameters = {"list": NotificationFilters}

    @extend_schema(request=ReadingSpec, responses={204: None})
    @action(["POST"], detail=False)
    def read(self, request: Request) -> Response:
        """Marks them as read."""
        actions.mark_read(validated(ReadingSpec(data=self.body)).get("ids"), actor=self.actor)
        return Response(status=204)


class DeliverySerializer(serializers.ModelSerializer[Delivery]):
    tenant = serializers.CharField(source="tenant.name", allow_null=True)
    user = serializers.CharField(source="user.username", allow_null=True)
    webhook = serializers.IntegerField(source="webhook_id", allow_null=True, help_text="Null for mail.")
    kind = serializers.ChoiceField(Kind.values, allow_blank=True, help_text="Empty for a test.")
    text = serializers.CharField()

    class Meta:
        model = Delivery
        fields = read_only_fields = [*MESSAGE, "user", "webhook", "state", "tries", "tried_at", "due_at", "error"]


class DeliveryFilters(StrictSerializer):
    state = choice_filter("state", Delivery.State.values)
    webhook = serializers.IntegerField(min_value=1, max_value=2**63 - 1, required=False)


class Deliveries(Resource):
    """What was or will be sent to you, and to the webhooks of the tenants that you lead. Admins see all."""

    queryset = Delivery.objects.select_related("tenant", "user")
    serializer_class = DeliverySerializer
    parameters = {"list": DeliveryFilters}


class OwnPreferences(Endpoint):
    serializer_class = PreferencesSpec

    def retrieve(self, request: Request) -> Response:
        """Which kinds you get in the portal and by email."""
        return self.respond(actions.get_preferences(self.actor))

    def partial_update(self, request: Request) -> Response:
        actions.set_preferences(self.body, actor=self.actor)
        return self.retrieve(request)

    @extend_schema(request=None, responses={202: DeliverySerializer})
    def test(self, request: Request) -> Response:
        """Mails you a test."""
        return Response(DeliverySerializer(actions.send_test(None, actor=self.actor)).data, 202)


class WebhookSerializer(serializers.ModelSerializer[Webhook]):
    tenant = serializers.CharField(source="tenant.name", allow_null=True)
    user = serializers.CharField(source="user.username", allow_null=True)
    host = serializers.CharField(source="origin")
    kinds = serializers.ListField(child=serializers.ChoiceField(Kind.values))
    sponsor = serializers.CharField(allow_null=True, help_text="Who answers for a tenant's webhook.")
    suspended = serializers.SerializerMethodField(help_text="True while its sponsor does not lead the tenant.")

    class Meta:
        model = Webhook
        fields = read_only_fields = [
            "id",
            "name",
            "tenant",
            "user",
            "host",
            "kinds",
            "created_by",
            "sponsor",
            "suspended",
        ]

    def get_suspended(self, webhook: Webhook) -> bool:
        return bool(why_suspended(webhook, timezone.now(), get_actor_cache(self)))


class NewWebhookSerializer(WebhookSerializer):
    secret = serializers.CharField(required=False, help_text="Only if none was given, and never again.")

    class Meta(WebhookSerializer.Meta):
        fields = [*WebhookSerializer.Meta.fields, "secret"]


class WebhookOwnerSpec(StrictSerializer):
    tenant = serializers.CharField(max_length=100, required=False, allow_null=True, help_text="Your own, if absent.")


class OwnedWebhookSpec(WebhookOwnerSpec, WebhookSpec):
    pass


class WebhookFilters(StrictSerializer):
    tenant = name_filter("tenant__name")


class Webhooks(Resource):
    """Your own, and those of the tenants that you lead. A URL cannot be read back."""

    queryset = Webhook.objects.select_related("tenant", "user", "sponsor", "token")
    serializer_class = WebhookSerializer
    parameters = {"list": WebhookFilters}

    @extend_schema(request=OwnedWebhookSpec, responses={201: NewWebhookSerializer})
    def create(self, request: Request) -> Response:
        values = self.body
        name = validated(WebhookOwnerSpec(data={"tenant": values.pop("tenant", None)}))["tenant"]
        tenant = Tenant.objects.visible_to(self.actor).filter(name=name).first() if name else None
        if name and not tenant:
            raise NotFound(f"There is no tenant named {name!r}.", field="tenant")
        webhook = actions.add_webhook(tenant, values, actor=self.actor)
        written = WebhookSerializer if "secret" in values else NewWebhookSerializer
        return Response(written(webhook).data, 201, headers={"Cache-Control": "no-store"})

    @extend_schema(request=WebhookChangeSpec)
    def partial_update(self, request: Request, id: int) -> Response:
        return self.respond(actions.change_webhook(self.get_object(), self.body, actor=self.actor))

    def destroy(self, request: Request, id: int) -> Response:
        actions.remove_webhook(self.get_object(), actor=self.actor)
        return Response(status=204)

    @extend_schema(request=None)
    @action(["POST"], detail=True, url_path="take-over")
    def take_over(self, request: Request, id: int) -> Response:
        """Makes you the sponsor of a tenant's webhook."""
        return self.respond(actions.take_over_webhook(self.get_object(), actor=self.actor))

    @extend_schema(request=None, responses={202: DeliverySerializer})
    @action(["POST"], detail=True)
    def test(self, request: Request, id: int) -> Response:
        """Sends it a test. Read the delivery a few seconds later for the outcome."""
        return Response(DeliverySerializer(actions.send_test(self.get_object(), actor=self.actor)).data, 202)


class AllowedHostSerializer(serializers.ModelSerializer[AllowedHost]):
    host = serializers.CharField(source="origin")

    class Meta:
        model = AllowedHost
        fields = read_only_fields = ["id", "host"]


class AllowedHosts(mixins.ListModelMixin, Endpoint):
    """Where webhooks may be sent. Any token may read them."""

    serializer_class = AllowedHostSerializer

    def get_queryset(self) -> QuerySet[Any]:
        return AllowedHost.objects.all()

    @extend_schema(request=HostSpec)
    def create(self, request: Request) -> Response:
        """For admins."""
        return self.respond(actions.allow_host(self.body, actor=self.actor), 201)

    def destroy(self, request: Request, id: int) -> Response:
        """For admins."""
        actions.disallow_host(self.get_object(), actor=self.actor)
        return Response(status=204)
