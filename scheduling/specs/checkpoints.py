"""The specs of a job's checkpoint policy, and of its report of a checkpoint."""

from rest_framework import serializers

from scheduling.specs.fields import AbsolutePath
from tenants.specs.base import Duration, StrictSerializer


class CheckpointPolicySpec(StrictSerializer):
    path = AbsolutePath(help_text="A folder on one of the job's volumes.")
    every = Duration(source="every_s", default=None, allow_null=True)
    on_notice = serializers.BooleanField(default=False, help_text="It saves and reports when it is given notice.")


class CheckpointReportSpec(StrictSerializer):
    path = AbsolutePath(help_text="What the next attempt resumes from; inside the job's checkpoint folder.")
    step = serializers.IntegerField(min_value=0, max_value=2**62, required=False, allow_null=True)
    complete = serializers.BooleanField(default=True, help_text="False: the save has only begun.")
    age_seconds = serializers.IntegerField(
        min_value=0, max_value=2**31, default=0, help_text="Of a report that comes late: how long ago this happened."
    )
