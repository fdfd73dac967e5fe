"""Serializers for the usage and wait reports."""

from typing import Any

from rest_framework import serializers

from scheduling.reports.labels import SIZES


class BucketSerializer(serializers.Serializer[Any]):
    start = serializers.DateTimeField()
    end = serializers.DateTimeField()


class ReadyMade(serializers.Serializer[Any]):
    # Passes finished dicts through: a report has thousands, too many to serialize field by field.
    def to_representation(self, instance: Any) -> Any:
        return instance


class WrittenBucketSerializer(ReadyMade, BucketSerializer):
    pass


class ScopeSerializer(BucketSerializer):
    step = serializers.CharField(help_text="hour or day.")
    time_zone = serializers.CharField()
    pool = serializers.CharField(allow_null=True)
    tenant = serializers.CharField(allow_null=True)


class GpuHoursSerializer(serializers.Serializer[Any]):
    gpu_hours = serializers.FloatField(help_text="Guaranteed plus borrowed.")
    guaranteed_gpu_hours = serializers.FloatField()
    borrowed_gpu_hours = serializers.FloatField()
    lost_gpu_hours = serializers.FloatField(help_text="The part that stops threw away.")
    billed_gpu_hours = serializers.FloatField(help_text="All that was not lost.")


class CostSerializer(serializers.Serializer[Any]):
    cost = serializers.FloatField(allow_null=True, help_text="Of billed hours, each at the rate of its time.")
    unpriced_gpu_hours = serializers.FloatField(help_text="Billed while their pool had no rate.")


class UsageBucketSerializer(WrittenBucketSerializer, GpuHoursSerializer, CostSerializer):
    pass


class UsageGroupSerializer(ReadyMade, GpuHoursSerializer, CostSerializer):
    name = serializers.CharField()
    jobs = serializers.IntegerField()


class TeamUsageSerializer(ReadyMade, GpuHoursSerializer, CostSerializer):
    tenant = serializers.CharField()
    over_time = UsageBucketSerializer(many=True, help_text="Only the hours or days in which it held GPUs.")


class UsageSerializer(ScopeSerializer, CostSerializer):
    currency = serializers.CharField()
    total = GpuHoursSerializer()
    tenants = TeamUsageSerializer(many=True)
    people = UsageGroupSerializer(many=True)
    pools = UsageGroupSerializer(many=True)
    tiers = UsageGroupSerializer(many=True)
    sizes = UsageGroupSerializer(many=True)
    stops = UsageGroupSerializer(many=True, help_text="The attempts that were stopped, by what stopped them.")
    over_time = UsageBucketSerializer(many=True)


class WaitFiguresSerializer(serializers.Serializer[Any]):
    count = serializers.IntegerField(help_text="Waits that overlap this time, the two kinds below included.")
    still_waiting = serializers.IntegerField(help_text="Counted at their length so far.")
    cancelled = serializers.IntegerField(help_text="Counted up to the job's cancellation.")
    median_s = serializers.FloatField(allow_null=True)
    p95_s = serializers.FloatField(allow_null=True)
    longest_s = serializers.FloatField(allow_null=True)


class CausesSerializer(serializers.Serializer[Any]):
    """Hours waited inside the period, to start or to resume."""

    quota_hours = serializers.FloatField()
    capacity_hours = serializers.FloatField()
    topology_hours = serializers.FloatField()
    closed_hours = serializers.FloatField(help_text="For nodes in maintenance, cordoned or otherwise closed.")
    unrecorded_hours = serializers.FloatField()


class WaitBucketSerializer(WrittenBucketSerializer, WaitFiguresSerializer):
    causes = CausesSerializer()


class BothWaitsSerializer(serializers.Serializer[Any]):
    to_start = WaitFiguresSerializer(help_text="From submission to the first attempt.")
    to_resume = WaitFiguresSerializer(help_text="From a stop that was not the job's doing to the next attempt.")
    causes = CausesSerializer()


class TeamWaitsSerializer(ReadyMade, BothWaitsSerializer):
    tenant = serializers.CharField()


class WaitGroupSerializer(ReadyMade, BothWaitsSerializer):
    name = serializers.CharField()


class WaitSeriesSerializer(WaitGroupSerializer):
    over_time = WaitBucketSerializer(many=True)


class WaitsSerializer(ScopeSerializer, BothWaitsSerializer):
    tenants = TeamWaitsSerializer(many=True)
    people = WaitGroupSerializer(many=True)
    pools = WaitGroupSerializer(many=True)
    tiers = WaitSeriesSerializer(many=True)
    sizes = WaitSeriesSerializer(many=True)
    over_time = WaitBucketSerializer(many=True, help_text="The percentiles are of waits to start.")


class JobLabelsSerializer(serializers.Serializer[Any]):
    job = serializers.IntegerField()
    name = serializers.CharField()
    tenant = serializers.CharField()
    person = serializers.CharField()
    tier = serializers.CharField()
    pool = serializers.CharField(help_text="Separated by spaces, if it ran in several.")
    size = serializers.ChoiceField(list(SIZES))


class JobUsageSerializer(JobLabelsSerializer, GpuHoursSerializer, CostSerializer):
    pass


class JobWaitSerializer(JobLabelsSerializer, CausesSerializer):
    kind = serializers.CharField(help_text="start or resume.")
    state = serializers.CharField(help_text="waiting, started or cancelled, at the period's end.")
    since = serializers.DateTimeField()
    until = serializers.DateTimeField()
    wait_s = serializers.FloatField(help_text="From its beginning, even if that was before the period.")


class ListSerializer(ScopeSerializer):
    count = serializers.IntegerField()
    next = serializers.URLField(allow_null=True)


class UsageJobsSerializer(ListSerializer):
    results = JobUsageSerializer(many=True)


class WaitsJobsSerializer(ListSerializer):
    results = JobWaitSerializer(many=True)
