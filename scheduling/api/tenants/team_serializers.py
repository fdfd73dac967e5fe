"""Serializers for the routes in `team`."""

from typing import Any

from rest_framework import serializers

from tenants.specs.base import Gpus


class TeamJobSerializer(serializers.Serializer[Any]):
    id = serializers.IntegerField()
    name = serializers.CharField()
    tenant = serializers.CharField()
    submitted_by = serializers.CharField()
    state = serializers.CharField()
    tier = serializers.CharField()
    gpus = Gpus(source="charged_gpus")
    precedence = serializers.IntegerField(help_text="The highest goes first among the team's jobs of its tier.")


class HoldingSerializer(serializers.Serializer[Any]):
    person = serializers.CharField()
    pool = serializers.CharField()
    used = Gpus()
    guaranteed = Gpus(help_text="The part that is inside the team's guarantee. The last to start count as borrowed.")
    borrowed = Gpus()
    waiting = Gpus()
    cap = serializers.IntegerField(allow_null=True)
    past_use = serializers.FloatField(help_text="Mean GPUs held lately. Whoever has least of this plus used goes next.")


class CapUseSerializer(serializers.Serializer[Any]):
    resource = serializers.CharField(help_text="cpu in thousandths of a core, memory in bytes, or one person's gpus.")
    cluster = serializers.CharField()
    person = serializers.CharField()
    used = Gpus()
    cap = serializers.IntegerField()


class ExposedJobSerializer(serializers.Serializer[Any]):
    job = TeamJobSerializer()
    pool = serializers.CharField()
    gpus = Gpus()
    unsaved_s = serializers.FloatField(help_text="The work that it would lose if it were stopped now.")
    team_borrows = Gpus(help_text="The most that can be reclaimed from its team.")
    within = serializers.CharField(allow_null=True, help_text="Only this department's teams can reclaim; null: any.")
    likely = serializers.BooleanField(help_text="Among the cheapest to stop that cover what the team borrows.")
    is_oversized = serializers.BooleanField(help_text="Exposed only for taking more of a node than its GPUs' share.")


class TeamPositionSerializer(serializers.Serializer[Any]):
    people = HoldingSerializer(many=True)
    caps = CapUseSerializer(many=True)
    exposed = ExposedJobSerializer(many=True)


class BudgetBalanceSerializer(serializers.Serializer[Any]):
    at = serializers.DateTimeField()
    left_hours = serializers.FloatField(help_text="Below zero when overspent.")


class BurnDownSerializer(serializers.Serializer[Any]):
    pool = serializers.CharField(source="usage.pool")
    budget_hours = serializers.FloatField(source="usage.budget_hours")
    left_hours = serializers.FloatField()
    runs_out_at = serializers.DateTimeField(allow_null=True, help_text="If it goes on holding as many GPUs as now.")
    past = BudgetBalanceSerializer(many=True)
    ahead = BudgetBalanceSerializer(many=True)


class GrantExpirySerializer(serializers.Serializer[Any]):
    request = serializers.IntegerField(source="grant.request_id")
    pool = serializers.CharField(source="grant.pool")
    guaranteed = serializers.IntegerField(source="grant.guaranteed")
    ends_at = serializers.DateTimeField(source="grant.ends_at")
    renewal = serializers.IntegerField(allow_null=True, help_text="The request that renews it.")
    exposed = ExposedJobSerializer(many=True, help_text="Once it has ended, of the jobs that run now.")


class TeamOutlookSerializer(serializers.Serializer[Any]):
    budgets = BurnDownSerializer(many=True)
    expiring = GrantExpirySerializer(many=True)


class CancelledSerializer(serializers.Serializer[Any]):
    cancelled = serializers.IntegerField()
    left_running = serializers.IntegerField(help_text="In a cluster that is only observed. Delete those with kubectl.")


class QueuePlaceSerializer(serializers.Serializer[Any]):
    stage = serializers.CharField(help_text="waiting, running, or held by its sweep's cap.")
    job = TeamJobSerializer()
    gpus = Gpus(help_text="The job's, unless it is elastic and runs on fewer.")
    turn = serializers.IntegerField(allow_null=True, help_text="Among the team's waiting jobs in its first pool.")


class LeadCapSerializer(serializers.Serializer[Any]):
    username = serializers.CharField(source="user", allow_null=True, help_text="Null: everyone else.")
    gpus = serializers.IntegerField()


class DisplacedJobSerializer(serializers.Serializer[Any]):
    """Of another team's job, only its team and its size."""

    id = serializers.IntegerField(source="job.id", allow_null=True)
    name = serializers.CharField(source="job.name", allow_null=True)
    team = serializers.CharField(source="job.team")
    gpus = Gpus(source="job.gpus")
    owner = serializers.CharField(allow_null=True)
    reason = serializers.CharField()
    unsaved_s = serializers.FloatField(allow_null=True)


class ReorderingSerializer(serializers.Serializer[Any]):
    turn_before = serializers.IntegerField()
    turn = serializers.IntegerField()
    starts = serializers.BooleanField()
    text = serializers.CharField()
    stops = DisplacedJobSerializer(many=True)
    lower_tier_jobs = serializers.IntegerField(help_text="The team's running jobs that it may stop later.")


class RequestStageSerializer(serializers.Serializer[Any]):
    name = serializers.CharField(help_text="asked, decided, applied or expired.")
    state = serializers.CharField(help_text="done, next, later or failed.")
    text = serializers.CharField()
    at = serializers.DateTimeField(allow_null=True)
