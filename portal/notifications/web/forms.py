"""The forms for notification preferences, webhooks and allowed hosts, and the inbox's filter."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from django import forms
from django.db import models
from django.http import QueryDict

from portal.notifications.actions import get_preferences
from portal.notifications.events import KIND_DESCRIPTIONS, Kind
from portal.notifications.models import Webhook
from portal.notifications.specs import HostSpec, PreferencesSpec, WebhookChangeSpec, WebhookSpec
from tenants.actor import Actor
from tenants.forms.base import SpecForm
from tenants.forms.edits import EditForm
from tenants.forms.filters import FilterForm
from tenants.models import User


class InboxFilter(FilterForm):
    show = forms.ChoiceField(required=False, choices=[("", "All"), ("unread", "Unread")])
    kind = forms.ChoiceField(required=False, choices=[("", "All"), *Kind.choices])

    def condition(self, name: str, value: str) -> models.Q:
        return models.Q(read_at=None) if name == "show" else models.Q(kind=value)


class KindsForm(SpecForm):
    """A form that shows each list named in `omitted` as one checkbox for each kind of notification."""

    def __init__(self, *args: Any, **initial: Any) -> None:
        super().__init__(*args, **initial)
        for name in self.omitted:
            for kind in Kind:
                self.fields[f"{name}-{kind}"] = forms.BooleanField(
                    required=False, initial=True, label=kind.label, help_text=KIND_DESCRIPTIONS[kind]
                )

    def values(self) -> dict[str, Any]:
        ticked = {name: [kind for kind in Kind.values if self.cleaned_data[f"{name}-{kind}"]] for name in self.omitted}
        return super().values() | ticked


def _ticks(lists: Mapping[str, Collection[str]]) -> dict[str, Any]:
    return {f"{name}-{kind}": kind in kinds for name, kinds in lists.items() for kind in Kind}


class PreferencesForm(KindsForm, EditForm[User]):
    spec = PreferencesSpec
    omitted = ("inbox", "email")
    audited_as = "person.notifications"

    def __init__(self, data: QueryDict | None, person: User) -> None:
        super().__init__(data, person)
        for name, channel in zip(self.omitted, ("in the portal", "by email"), strict=True):
            for kind in Kind:
                box = self.fields[f"{name}-{kind}"]
                box.label = box.widget.attrs["aria-label"] = f"{kind.label} {channel}"

    def read(self, row: User) -> dict[str, Any]:
        return _ticks(get_preferences(Actor(row.username, row.pk)))

    def grid(self) -> Iterator[tuple[Kind, str, list[forms.BoundField]]]:
        for kind in Kind:
            yield kind, KIND_DESCRIPTIONS[kind], [self[f"{name}-{kind}"] for name in self.omitted]


class WebhookChangeForm(KindsForm, EditForm[Webhook]):
    spec = WebhookChangeSpec
    omitted = ("kinds",)
    layout = {"": ("name",), "What it is sent": ()}

    def read(self, row: Webhook) -> dict[str, Any]:
        return {"name": row.name} | _ticks({"kinds": row.kinds})


class WebhookForm(KindsForm):
    spec = WebhookSpec
    omitted = ("kinds",)
    layout = {"": ("name", "url", "secret"), "What it is sent": ()}
    labels = {"url": "URL", "secret": "Signing secret"}
    hints = {"secret": "If your receiver checks signatures, copy this now: it is not shown again. Slack needs none."}
    examples = {"name": "Slack, #gpu-alerts", "url": "https://hooks.slack.com/services/…"}

    def values(self) -> dict[str, Any]:
        return {"secret": ""} | super().values()  # otherwise the action would generate a secret that nobody has seen


class HostForm(SpecForm):
    spec = HostSpec
