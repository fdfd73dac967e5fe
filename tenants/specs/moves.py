"""The spec of a move of quota from one team to another."""

from typing import Any

from rest_framework import serializers

from tenants.models import Pool, Tenant
from tenants.specs.base import ByName, StrictSerializer, gpu_count

WAIT, DRAIN = "wait", "drain"


class QuotaMoveSpec(StrictSerializer):
    pool = ByName(queryset=Pool.objects.all())
    gpus = gpu_count(min_value=1, help_text="They move in the guarantee and in the limit.")
    giver = ByName(queryset=Tenant.objects.not_removed().teams())
    taker = ByName(queryset=Tenant.objects.not_removed().teams())
    running_jobs = serializers.ChoiceField(
        [(WAIT, "Wait: they run on until the GPUs are needed"), (DRAIN, "Drain: give them notice now")],
        default=WAIT,
        help_text="What becomes of the giver's jobs on the GPUs that move.",
    )
    note = serializers.CharField(max_length=2000, allow_blank=True, default="", help_text="Both teams read it.")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if attrs["giver"] == attrs["taker"]:
            raise serializers.ValidationError({"taker": "Choose two different teams."})
        return attrs
