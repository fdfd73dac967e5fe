"""The requests that change submitted jobs: reordering, cancelling, extending, exempting and dismissing them."""

from rest_framework import serializers

from tenants.models import Tier
from tenants.specs.base import ByName, Duration, StrictSerializer

MAX_JOBS_TO_CANCEL = 200


class ReorderSpec(StrictSerializer):
    front = serializers.BooleanField(
        required=False, help_text="True puts it before the team's other jobs of its tier; false undoes that."
    )
    tier = ByName(queryset=Tier.objects.all(), required=False)


class NoteSpec(StrictSerializer):
    note = serializers.CharField(
        max_length=500, allow_blank=True, default="", help_text="Their owners read it. Needed for another's job."
    )


class CancelAllSpec(NoteSpec):
    submitted_by = serializers.CharField(max_length=200, required=False, help_text="Only this person's jobs.")


class CancellationSpec(NoteSpec):
    jobs = serializers.ListField(
        child=serializers.IntegerField(min_value=1, max_value=2**63 - 1),
        allow_empty=False,
        max_length=MAX_JOBS_TO_CANCEL,
        error_messages=dict.fromkeys(("required", "empty"), "Choose at least one job."),
    )


class LeaverSpec(StrictSerializer):
    cancel_jobs = serializers.BooleanField(default=False, help_text="Otherwise they run to their end.")
    revoke_tokens = serializers.BooleanField(
        default=False, help_text="The team's tokens that they made, and so have seen."
    )
    take_over_tokens = serializers.BooleanField(
        default=False, help_text="Of those that they sponsor. Otherwise these stop until a lead takes them over."
    )


class ExtensionSpec(StrictSerializer):
    time_limit = Duration(help_text="The new limit, counted from the start of each attempt.")


class ExemptionSpec(StrictSerializer):
    reason = serializers.CharField(max_length=200, help_text="Its team can read this.")


class DismissalSpec(StrictSerializer):
    job = serializers.IntegerField(min_value=1, max_value=2**62, required=False, help_text="Only this job.")
    sweep = serializers.IntegerField(min_value=1, max_value=2**62, required=False, help_text="Only this sweep's jobs.")
    until = serializers.DateTimeField(required=False, help_text="Only those that had failed by then.")
