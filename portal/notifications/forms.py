from collections.abc import Iterator
from typing import Any

from django import forms
from django.db import models
from django.http import QueryDict

from portal.notifications.news import COVERS, Kind
from portal.notifications.specs import HostSpec, PreferencesSpec, WebhookChangeSpec, WebhookSpec
from tenants.forms.base import SpecForm
from tenants.forms.filters import FilterForm


class InboxFilter(FilterForm):
    show = forms.ChoiceField(required=False, choices=[("", "All"), ("unread", "Unread")])
    kind = forms.ChoiceField(required=False, choices=[("", "All"), *Kind.choices])

    def condition(self, name: str, value: str) -> models.Q:
        return models.Q(read_at=None) if name == "show" else models.Q(kind=value)


class KindsForm(SpecForm):
    """Each list that is `omitted` from the spec's own controls is a checkbox for each kind."""

    def __init__(self, data: QueryDict | None, /, **initial: Any) -> None:
        super().__init__(data, **initial)
        for name in self.omitted:
            for kind in Kind:
                is_on = kind in initial.get(name, Kind.values)
                self.fields[f"{name}-{kind}"] = forms.BooleanField(
                    required=False, initial=is_on, label=kind.label, help_text=COVERS[kind]
                )

    def values(self) -> dict[str, Any]:
        ticked = {name: [kind for kind in Kind.values if self.cleaned_data[f"{name}-{kind}"]] for name in self.omitted}
        return super().values() | ticked


class PreferencesForm(KindsForm):
    spec = PreferencesSpec
    omitted = ("inbox", "email")

    def grid(self) -> Iterator[tuple[Kind, str, list[forms.BoundField]]]:
        for kind in Kind:
            boxes = [self[f"{name}-{kind}"] for name in self.omitted]
            for box, channel in zip(boxes, ("in the portal", "by email"), strict=True):
                box.field.widget.attrs["aria-label"] = f"{kind.label} {channel}"
            yield kind, COVERS[kind], boxes


class WebhookChangeForm(KindsForm):
    spec = WebhookChangeSpec
    omitted = ("kinds",)
    layout = {"": ("name",), "What it is sent": ()}


class WebhookForm(KindsForm):
    spec = WebhookSpec
    omitted = ("kinds",)
    layout = {"": ("name", "url", "secret"), "What it is sent": ()}
    labels = {"url": "URL", "secret": "Signing secret"}
    hints = {"secret": "If your receiver checks signatures, copy this now: it is not shown again. Slack needs none."}
    examples = {"name": "Slack, #gpu-alerts", "url": "https://hooks.slack.com/services/…"}

    def values(self) -> dict[str, Any]:
        return {"secret": ""} | super().values()  # or one would be made that nobody has seen


class HostForm(SpecForm):
    spec = HostSpec
