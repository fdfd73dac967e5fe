"""Routes for reading scale-up requests."""

from rest_framework import serializers

from scheduling.models import ScaleUp
from tenants.api.base import Resource, choice_filter, name_filter
from tenants.specs.base import StrictSerializer


class ScaleUpSerializer(serializers.ModelSerializer[ScaleUp]):
    tenant = serializers.CharField(source="job.tenant.name")
    pool = serializers.CharField(source="pool.name")
    gpus = serializers.IntegerField(help_text="On the nodes that the gang lacked.")
    arrived = serializers.ListField(child=serializers.CharField(), help_text="The new nodes that were kept for it.")

    class Meta:
        model = ScaleUp
        fields = [
            *("id", "job", "tenant", "pool", "provisioning_class", "state", "message", "nodes", "gpus", "arrived"),
            *("requested_at", "deadline", "provisioned_at", "ended_at", "retry_at"),
        ]


class ScaleUpFilters(StrictSerializer):
    pool = name_filter("pool__name")
    job = serializers.IntegerField(min_value=1, max_value=2**63 - 1, required=False)
    state = choice_filter("state", ScaleUp.State.values)


class ScaleUps(Resource):
    """Requests to a cluster's autoscaler, each made by the scheduler for one waiting job."""

    queryset = ScaleUp.objects.select_related("job__tenant", "pool")
    serializer_class = ScaleUpSerializer
    parameters = {"list": ScaleUpFilters}
