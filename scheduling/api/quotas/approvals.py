"""Routes for reviewing quota requests, previewing changes to quotas or tenants, moving quota, and reverting."""

from functools import partial
from typing import Any

from django.shortcuts import get_object_or_404
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from scheduling.actions.tenants.what_ifs import request_what_if
from scheduling.control.tenants.quota_moves import move_quota
from scheduling.models import WhatIf
from scheduling.queries.quotas.previews import preview_change
from scheduling.queries.quotas.request_review import review_request
from tenants.actions.quotas.requests import get_approved_amounts
from tenants.actions.reverts import changes_to_revert, revert
from tenants.actions.tenants import remove_quota, save_tenant, set_quota
from tenants.api.audit import AuditEntrySerializer
from tenants.api.base import Endpoint
from tenants.models import AuditEntry, Pool, QuotaRequest, Tenant
from tenants.specs.base import Gpus, StrictSerializer, gpu_count, validated
from tenants.specs.moves import QuotaMoveSpec
from tenants.specs.tenant import QuotaSpec, TenantSpec


class Amounts(StrictSerializer):
    guaranteed = gpu_count(required=False, help_text="As in an approval: all that was asked for, if absent.")
    limit = gpu_count(required=False)


class WhatIfQuestion(Amounts):
    afresh = serializers.BooleanField(default=False, help_text="Replay again, even if there is an answer.")


class FitSerializer(serializers.Serializer[Any]):
    promised = serializers.IntegerField(help_text="GPUs guaranteed in the pool with the grant, when that is most.")
    fullest_at = serializers.DateTimeField(allow_null=True)
    available = serializers.IntegerField(allow_null=True)
    problem = serializers.CharField(help_text="Empty: it fits on all of its dates.")
    most = serializers.IntegerField(help_text="The part of the added guarantee that fits.")


class SideSerializer(serializers.Serializer[Any]):
    mean_wait_s = serializers.FloatField()
    p95_wait_s = serializers.FloatField()
    stops = serializers.FloatField()


class TeamChangeSerializer(serializers.Serializer[Any]):
    team = serializers.CharField()
    jobs = serializers.IntegerField()
    before = SideSerializer()
    after = SideSerializer()
    noise_s = serializers.FloatField(help_text="A change in the mean wait of no more than this may be chance.")
    verdict = serializers.ChoiceField(["shorter", "longer", "noise", "same"])


class SimulationSerializer(serializers.Serializer[Any]):
    start = serializers.DateTimeField()
    end = serializers.DateTimeField()
    shortened = serializers.BooleanField(help_text="The history was too large to replay all 14 days.")
    pools = serializers.ListField(child=serializers.CharField())
    rounds = serializers.IntegerField(help_text="Replays of each side, of which the figures are means.")
    jobs = serializers.IntegerField()
    left_out = serializers.DictField(child=serializers.IntegerField(), help_text="Jobs: never_ran, sliced and unfit.")
    split_cards = serializers.IntegerField(help_text="Cards that are cut into slices, and so left out.")
    teams = TeamChangeSerializer(many=True)


class WhatIfSerializer(serializers.ModelSerializer[WhatIf]):
    simulated = SimulationSerializer(source="result", allow_null=True)

    class Meta:
        model = WhatIf
        fields = read_only_fields = ["state", "progress", "finished_at", "problem", "simulated"]


class WeighingSerializer(serializers.Serializer[Any]):
    guaranteed = serializers.IntegerField()
    limit = serializers.IntegerField()
    fit = FitSerializer(allow_null=True, help_text="Null once the request is decided.")
    what_if = WhatIfSerializer(allow_null=True, help_text="Null until one is asked for.")


class WhatIfs(Endpoint):
    queryset = QuotaRequest.objects.all()
    serializer_class = WeighingSerializer
    parameters = {"what_if": Amounts}

    @action(detail=True, url_path="what-if")
    def what_if(self, request: Request, id: int) -> Response:
        """For admins. Whether this amount fits, and how it would have changed each team's waits."""
        quota_request = self.get_object()
        self.actor.require_admin()
        return self.respond(
            review_request(
                quota_request, *get_approved_amounts(quota_request, self.query), timezone.now(), actor=self.actor
            )
        )

    @extend_schema(request=WhatIfQuestion, responses={202: WeighingSerializer})
    @what_if.mapping.post
    def ask(self, request: Request, id: int) -> Response:
        """For admins. Queues a replay of this amount. The whole amount is replayed without being asked for."""
        quota_request, question = self.get_object(), validated(WhatIfQuestion(data=self.body))
        afresh = question.pop("afresh")
        row = request_what_if(quota_request, question, actor=self.actor, afresh=afresh)
        return self.respond(
            review_request(quota_request, row.guaranteed, row.limit, timezone.now(), actor=self.actor), 202
        )


class GuaranteeAndLimitSerializer(serializers.Serializer[Any]):
    guaranteed = serializers.IntegerField()
    limit = serializers.IntegerField(allow_null=True)


class QuotaChangeSerializer(serializers.Serializer[Any]):
    tenant = serializers.CharField(source="tenant.name")
    pool = serializers.CharField(source="pool.name")
    old = GuaranteeAndLimitSerializer()
    new = GuaranteeAndLimitSerializer()
    used = Gpus()


class ExposedByChangeSerializer(serializers.Serializer[Any]):
    job = serializers.IntegerField(source="job.pk")
    name = serializers.CharField(source="job.name")
    team = serializers.CharField(source="job.tenant.name")
    pool = serializers.CharField()
    gpus = Gpus()
    unsaved_s = serializers.FloatField()
    likely = serializers.BooleanField(help_text="Among the cheapest to stop that cover what its team borrows.")
    is_new = serializers.BooleanField(help_text="It is not exposed under today's guarantees.")


class BudgetChangeSerializer(serializers.Serializer[Any]):
    tenant = serializers.CharField(source="tenant.name")
    pool = serializers.CharField(source="pool.name")
    old_hours = serializers.FloatField(allow_null=True)
    new_hours = serializers.FloatField(allow_null=True)
    hard = serializers.BooleanField()
    spent_hours = serializers.FloatField(help_text="Over the new window.")
    is_spent = serializers.BooleanField(help_text="Nothing would start if it is hard, and else nothing would borrow.")


class PreviewSerializer(serializers.Serializer[Any]):
    quotas = QuotaChangeSerializer(many=True, help_text="Guarantees and limits that change, grants included.")
    budgets = BudgetChangeSerializer(many=True, help_text="Budgets that change or gain a team, in GPU-hours.")
    exposed = ExposedByChangeSerializer(many=True)
    drained = serializers.ListField(child=serializers.IntegerField(), help_text="Jobs that get notice at once.")


class DryRunOption(StrictSerializer):
    dry_run = serializers.BooleanField(default=False, help_text="Answer as usual, and change nothing.")


class QuotaMoves(Endpoint):
    serializer_class = PreviewSerializer
    parameters = {"create": DryRunOption}

    @extend_schema(request=QuotaMoveSpec, responses={200: PreviewSerializer})
    def create(self, request: Request) -> Response:
        """For admins. Moves standing quota from one team to another, as one change."""
        return self.respond(move_quota(self.body, actor=self.actor, dry_run=self.query["dry_run"]))


class QuotaPreviews(Endpoint):
    queryset = Tenant.objects.all()
    serializer_class = PreviewSerializer
    lookup_url_kwarg, lookup_value_converter = "pool", "slug"

    @extend_schema(request=QuotaSpec)
    @action(detail=True, methods=["post"])
    def preview(self, request: Request, tenant: str, pool: str) -> Response:
        """For admins. What a PATCH with this body would do. Nothing is changed."""
        change = partial(set_quota, *self._place(tenant, pool), self.body, actor=self.actor)
        return self.respond(preview_change(change, actor=self.actor))

    @extend_schema(request=None)
    @action(detail=True, methods=["post"], url_path="preview-removal")
    def preview_removal(self, request: Request, tenant: str, pool: str) -> Response:
        """For admins. What a DELETE would do. Nothing is changed."""
        change = partial(remove_quota, *self._place(tenant, pool), actor=self.actor)
        return self.respond(preview_change(change, actor=self.actor))

    def _place(self, tenant: str, pool: str) -> tuple[Tenant, Pool]:
        return get_object_or_404(self.get_queryset(), name=tenant), get_object_or_404(Pool, name=pool)


class TenantEditPreviews(Endpoint):
    queryset = Tenant.objects.all()
    serializer_class = PreviewSerializer
    lookup_field = lookup_url_kwarg = "name"
    lookup_value_converter = "slug"

    @extend_schema(request=TenantSpec(partial=True))
    @action(detail=True, methods=["post"])
    def preview(self, request: Request, name: str) -> Response:
        """For admins. What a PATCH with this body, such as another `parent`, would do. Nothing is changed."""
        change = partial(save_tenant, self.get_object(), self.body, actor=self.actor)
        return self.respond(preview_change(change, actor=self.actor))


class RevertSerializer(PreviewSerializer):
    entries = AuditEntrySerializer(many=True, help_text="The changes that were made together, and are all reverted.")


class Reverts(Endpoint):
    queryset = AuditEntry.objects.all()
    serializer_class = RevertSerializer
    parameters = {"revert": DryRunOption}

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def revert(self, request: Request, id: int) -> Response:
        """Puts back the old values of the entry's whole act, or ends an approval's grant. For admins."""
        entry = self.get_object()
        change = partial(revert, entry, actor=self.actor)
        preview, entries = preview_change(change, actor=self.actor), changes_to_revert(entry)
        if not self.query["dry_run"]:
            change()
        return self.respond({**vars(preview), "entries": entries})
