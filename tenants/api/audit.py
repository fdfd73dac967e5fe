"""The API for the audit log."""

from rest_framework import mixins, serializers

from tenants.api.base import Endpoint, actor_filter, name_filter, since_filter, until_filter
from tenants.models import AuditEntry
from tenants.specs.base import StrictSerializer


class AuditEntrySerializer(serializers.ModelSerializer[AuditEntry]):
    tenant = serializers.CharField(source="tenant.name", allow_null=True)

    class Meta:
        model = AuditEntry
        fields = read_only_fields = [
            *("id", "at", "actor", "sponsor", "action", "target", "tenant"),
            *("old", "new", "note", "reverts"),
        ]


class AuditFilters(StrictSerializer):
    tenant = name_filter("tenant__name")
    actor = actor_filter("actor")
    action = name_filter("action__exact")
    since = since_filter("at")
    until = until_filter("at")


class Audit(mixins.ListModelMixin, Endpoint):
    """What was changed in your tenants, newest first. Admins see the changes to the platform too."""

    queryset = AuditEntry.objects.select_related("tenant")
    serializer_class = AuditEntrySerializer
    parameters = {"list": AuditFilters}
