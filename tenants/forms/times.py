"""The controls for times and durations.

Each is a text input, since a browser sends a half-filled date, time or number input as empty.
"""

import re
from datetime import datetime
from functools import cached_property
from typing import Any

from django import forms
from django.template.loader import render_to_string
from django.utils import timezone
from django.utils.safestring import SafeString
from rest_framework import serializers

from tenants.formats.time_zones import parse_aware_time
from tenants.formats.units import NUMBER
from tenants.specs.times import NOT_A_TIME, Time

PLAIN_TEXT = {"autocomplete": "off", "spellcheck": "false", "autocapitalize": "none"}
# ISO 8601 also allows an hour alone, which in a form is a time that someone has not finished typing.
WHOLE_TIME = r"[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9]{1,2}:[0-9]{2}(:[0-9]{2}(\.[0-9]+)?)?(Z|[+-][0-9]{2}:?[0-9]{2})?)?"


def format_for_input(moment: datetime) -> str:
    """Returns the local time as a control takes it, with an offset only where the clocks pass it twice."""
    local = timezone.localtime(moment)
    is_repeated = local.replace(fold=0).utcoffset() != local.replace(fold=1).utcoffset()
    return (local if is_repeated else local.replace(tzinfo=None)).isoformat(" ", "minutes")


class BoundTime(forms.BoundField):
    @cached_property
    def initial(self) -> Any:
        value = self.form.get_initial_for_field(self.field, self.name)
        moment = parse_aware_time(value) if isinstance(value, str) else value
        return format_for_input(moment) if isinstance(moment, datetime) else value


class TimeInput(forms.TextInput):
    """A text input, and the button with which dates.js opens a calendar."""

    def render(self, *args: Any, **options: Any) -> SafeString:
        return render_to_string("components/time_input.html", {"input": super().render(*args, **options)})


class TimeControl(forms.CharField):
    """A field for a date, with or without a time."""

    bound_field_class = BoundTime

    def __init__(self, **options: Any) -> None:
        widget = TimeInput({**PLAIN_TEXT, "placeholder": "YYYY-MM-DD HH:MM"})
        super().__init__(required=False, widget=widget, **options)

    def clean(self, value: Any) -> Any:
        text = " ".join(super().clean(value).split())
        if text and not re.fullmatch(WHOLE_TIME, text):
            raise forms.ValidationError(NOT_A_TIME)
        return text


class TimeFilter(TimeControl):
    """A time field for a form that has no spec. It cleans to the datetime that `field` parses."""

    def __init__(self, field: Time, **options: Any) -> None:
        super().__init__(**options)
        self.field = field

    def clean(self, value: Any) -> datetime | None:
        try:
            return self.field.to_internal_value(text) if (text := super().clean(value)) else None
        except serializers.ValidationError as error:
            raise forms.ValidationError(list(map(str, error.detail))) from None


class DurationControl(forms.CharField):
    """A field for a duration, which needs a unit.

    The API takes a bare number as seconds, which a person rarely means.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(required=False, widget=forms.TextInput(PLAIN_TEXT), **options)

    def clean(self, value: Any) -> str:
        text = str(super().clean(value))
        if re.fullmatch(NUMBER, text) and float(text):
            raise forms.ValidationError(f"Give a unit, such as {text} min, {text} h or {text} days.")
        return text
