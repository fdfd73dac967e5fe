"""The specs of a parameter sweep and of changes to it, of a bulk submission, and of a job template."""

from itertools import product
from math import prod
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from scheduling.specs.fields import Verbatim, check_variable
from scheduling.specs.jobs import JobSpec
from tenants.specs.base import StrictSerializer

MAX_BULK_JOBS = 1000
MAX_VARIANTS = 1000


def _cap(**options: Any) -> serializers.IntegerField:
    text = "How many of its jobs may be queued or running at once; null for no cap."
    return serializers.IntegerField(min_value=1, max_value=MAX_VARIANTS, allow_null=True, help_text=text, **options)


class SweepSpec(StrictSerializer):
    job = serializers.DictField(help_text="What its jobs share, with the fields of a job.")
    grid = serializers.DictField(
        child=serializers.ListField(child=Verbatim(), allow_empty=False),
        required=False,
        help_text="Variables, each with its values. There is a job for each combination.",
    )
    variants = serializers.ListField(
        child=serializers.DictField(child=Verbatim(), allow_empty=False),
        required=False,
        help_text="Or the variables of each job. With a grid, each of these is run over all of it.",
    )
    max_running = _cap(default=None)

    def validate_grid(self, grid: dict[str, list[str]]) -> dict[str, list[str]]:
        for name in grid:
            check_variable(name)
        return grid

    def validate_variants(self, variants: list[dict[str, str]]) -> list[dict[str, str]]:
        for name in {name for variant in variants for name in variant}:
            check_variable(name)
        return variants

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        """Expands the grid into `variants`."""
        grid, listed = attrs.pop("grid", {}), attrs.get("variants") or [{}]
        if not (grid or listed[0]):
            raise serializers.ValidationError({"grid": "Give a grid, or a list of variants."})
        if twice := sorted(grid.keys() & {name for variant in listed for name in variant}):
            raise serializers.ValidationError({"variants": f"{twice[0]} is in the grid as well."})
        if len(listed) * prod(map(len, grid.values())) > MAX_VARIANTS:
            message = f"This makes more than the {MAX_VARIANTS:,} jobs that a sweep may have."
            raise serializers.ValidationError({"grid" if grid else "variants": message})
        points = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
        return attrs | {"variants": [variant | point for variant in listed for point in points]}


class CapSpec(StrictSerializer):
    max_running = _cap()


class RerunSpec(StrictSerializer):
    which = serializers.ChoiceField(
        ["unsuccessful", "all"], default="unsuccessful", help_text="Of the variants whose latest job is over."
    )


class TemplateSpec(StrictSerializer):
    name = serializers.CharField(max_length=100, required=False, help_text="The job's, if absent.")
    shared = serializers.BooleanField(default=False, help_text="With the job's team.")
    job = serializers.DictField(help_text="With the fields of a job.")


@extend_schema_field(JobSpec)
class WrittenJob(serializers.JSONField):
    """One job of a bulk submission. It is passed on as written, to be validated when it is drafted."""


class BulkSpec(StrictSerializer):
    jobs = serializers.ListField(child=WrittenJob(), min_length=1, max_length=MAX_BULK_JOBS)
