"""The form that chooses the period of a report page."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import date, timedelta

from django import forms

from tenants.errors import Invalid
from tenants.forms.times import DurationControl, TimeControl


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
