"""The forms that submit a sweep, change its cap, and extend a job's time limit."""

import csv
import shlex
from collections import Counter
from typing import Any

from django import forms
from django.http import QueryDict

from scheduling.credentials.masking import mask_for, masked_job
from scheduling.forms.job import JobForm, initial_from, without_manifest_fields
from scheduling.models import Job, Sweep
from scheduling.specs.job_changes import ExtensionSpec
from scheduling.specs.sweeps import CapSpec
from tenants.actor import Actor
from tenants.formats.shell_words import split_words
from tenants.formats.units import format_duration
from tenants.forms.controls import PairsField, code_box
from tenants.forms.edits import EditForm

OWN_FIELDS = ("grid", "variants", "max_running")


class Grid(PairsField):
    """A text box with one `NAME=value, value` on each line. A value in double quotes may contain commas."""

    def clean(self, value: Any) -> dict[str, Any]:
        try:
            rows = {
                name: next(csv.reader([text], skipinitialspace=True)) for name, text in super().clean(value).items()
            }
        except csv.Error as fault:
            raise forms.ValidationError(f"A line cannot be read: {fault}.") from None
        return {name: [cell.strip() for cell in row if cell.strip()] for name, row in rows.items()}


class Variants(forms.CharField):
    """A text box with one job on each line, written as `NAME=value` words."""

    def clean(self, value: Any) -> list[dict[str, str]]:
        variants = []
        for number, line in enumerate(super().clean(value).split("\n"), start=1):
            try:
                variant = dict(pairs := [word.split("=", 1) for word in split_words(line)])
            except ValueError:
                raise forms.ValidationError(f"Line {number} is not of the form NAME=value NAME=value.") from None
            if len(variant) < len(pairs):
                [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
                raise forms.ValidationError(f"Line {number} sets {name} twice. Give each job a line of its own.")
            variants += [variant] if variant else []
        return variants


def clone_sweep(sweep: Sweep, actor: Actor) -> dict[str, Any]:
    """Returns the form's initial values for a copy of a sweep. Its grid is not stored, so its variants are listed."""
    mask = mask_for(sweep, actor)
    lines = (shlex.join(map("=".join, variant.items())) for variant in mask.document(sweep.variants))
    job = without_manifest_fields(masked_job(sweep.spec, mask))
    return initial_from(job) | {"variants": "\n".join(lines), "max_running": sweep.max_running}


class SweepForm(JobForm):
    """The job form, with a grid or a list of variants."""

    omitted = (*JobForm.omitted, "lease", "concurrency_group")
    layout = {"Sweep": OWN_FIELDS, **JobForm.layout, "Pipelines": ("queue_timeout",)}

    def __init__(self, data: QueryDict | None, actor: Actor, **initial: Any) -> None:
        super().__init__(data, actor, **initial)
        self.fields["grid"] = Grid(
            required=False, widget=code_box(), help_text="A variable a line. Each combination of values is a job."
        )
        self.fields["variants"] = Variants(
            label="Or a list",
            required=False,
            widget=code_box(),
            help_text="A job a line. With a grid as well, each line is run over all of it.",
        )
        self.fields["max_running"] = forms.CharField(
            label="At most at once", required=False, help_text="The rest stay out of the queue. No cap, if empty."
        )
        examples = ("LR=1e-3, 3e-4, 1e-4\nSEED=1, 2", "MODEL=small BATCH=256\nMODEL=large BATCH=64", "8")
        for name, example in zip(OWN_FIELDS, examples, strict=True):
            self.fields[name].widget.attrs["placeholder"] = example

    def sweep_values(self) -> dict[str, Any]:
        return {name: self.cleaned_data[name] for name in OWN_FIELDS if self.cleaned_data[name]} | {
            "job": self.values()
        }


class SweepCapForm(EditForm[Sweep]):
    spec = CapSpec
    labels = {"max_running": "At most at once"}
    hints = {"max_running": "No cap, if empty. Lowering it stops no job."}


class ExtensionForm(EditForm[Job]):
    spec = ExtensionSpec
    labels = {"time_limit": "New time limit"}
    audited_as = "job.extend"

    def read(self, row: Job) -> dict[str, Any]:
        return {"time_limit": format_duration(row.time_limit_s) if row.time_limit_s else ""}
