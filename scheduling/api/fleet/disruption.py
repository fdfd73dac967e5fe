"""The serializers that cordons and maintenance windows share for the jobs that they stop."""

from typing import Any

from rest_framework import serializers

from tenants.specs.base import Gpus, StrictSerializer


class DryRun(StrictSerializer):
    dry_run = serializers.BooleanField(default=False, help_text="Answer with 200, and change nothing.")


class StoppedJobSerializer(serializers.Serializer[Any]):
    job = serializers.IntegerField(source="job.pk")
    name = serializers.CharField(source="job.name")
    tenant = serializers.CharField(source="job.tenant.name")
    tier = serializers.CharField(source="job.tier.name")
    gpus = Gpus()
    notice_at = serializers.DateTimeField()
    at_once = serializers.BooleanField()
    saves_on_notice = serializers.BooleanField()
    unsaved_gpu_hours = serializers.FloatField(help_text="When it gets notice; an estimate, unless that is at once.")
    lost_gpu_hours = serializers.FloatField(help_text="Those, unless it saves on notice.")
