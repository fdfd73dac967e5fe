"""The forms that filter the list of jobs and a job's logs, and choose the period of a report."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import date, timedelta

from django import forms
from django.http import QueryDict

from scheduling.models import Job, LogTail
from tenants.actor import Actor
from tenants.errors import Invalid
from tenants.forms.controls import LimitedTextField
from tenants.forms.filters import choice_field, search_field
from tenants.forms.times import DurationControl, TimeControl
from tenants.models import Tenant, Tier


class LogFilter(forms.Form):
    MAX_ATTEMPTS = 100

    def __init__(self, data: QueryDict, job: Job) -> None:
        super().__init__(data)
        attempts = job.attempts.reverse()[: self.MAX_ATTEMPTS]
        if job.origin == Job.Origin.PORTAL:
            first, *others = job.worker_names
        else:
            first, others = "The first", []
        kept = LogTail.objects.filter(attempt__in=attempts).order_by("worker").values_list("worker", flat=True)
        names = dict.fromkeys(name for name in (*others, *kept.distinct()) if name != first)
        workers = [("", first), *zip(names, names, strict=True)]
        # `follow` checks the worker, so that a link can name any.
        self.fields["worker"] = LimitedTextField(required=False, max_length=253, widget=forms.Select(choices=workers))
        self.fields["attempt"] = forms.TypedChoiceField(
            required=False,
            coerce=int,
            empty_value=None,
            choices=[("", "Latest"), *attempts.values_list("number", "number")],
        )


class JobFilter(forms.Form):
    """The controls above the list of jobs. `filter_jobs` applies their values."""

    q = search_field("Name, number or person")
    state = forms.ChoiceField(
        required=False,
        choices=[("", "All"), ("unfinished", "Unfinished"), *Job.State.choices, ("interrupted", "Ever interrupted")],
    )

    def __init__(self, data: QueryDict, actor: Actor) -> None:
        super().__init__(data)
        self.fields["tenant"] = choice_field(
            "Team", Tenant.objects.visible_to(actor).teams().values_list("name", flat=True)
        )
        self.fields["tier"] = choice_field("Tier", Tier.objects.values_list("name", flat=True))
        self.fields["owner"] = forms.ChoiceField(required=False, choices=[("", "Anyone"), ("me", "Me")])

    def values(self) -> dict[str, object]:
        """Returns the filters that are set in a valid form."""
        return {name: [value] if name == "state" else value for name, value in self.cleaned_data.items() if value}


class PeriodForm(forms.Form):
    period = DurationControl()
    start = TimeControl(label="From")
    end = TimeControl(label="Until")


def as_parameters(asked: Mapping[str, str]) -> dict[str, str]:
    """Converts a report page's query to the API's parameters.

    A page's end date is inclusive and the API's is not. A page also keeps its period beside its dates, so that it can
    go back to it, where the API takes only one of the two.
    """
    form = PeriodForm(asked)
    if not form.is_valid():
        raise Invalid({name: " ".join(map(str, problems)) for name, problems in form.errors.items()})
    given = {**asked, **form.cleaned_data}
    with suppress(ValueError, OverflowError):  # it is not a date alone
        given["end"] = str(date.fromisoformat(given["end"]) + timedelta(days=1))
    return {name: value for name, value in given.items() if value and not (name == "period" and given["start"])}
