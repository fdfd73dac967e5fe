"""The filter forms of list pages, whose values are in the URL."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, TypeVar

from django import forms
from django.db import models
from django.http import QueryDict

from tenants.actor import Actor
from tenants.forms.controls import LimitedTextField
from tenants.forms.times import TimeFilter
from tenants.models import QuotaRequest, Tenant
from tenants.specs.times import End, Time

Rows = TypeVar("Rows", bound=models.QuerySet[Any])


def search_field(placeholder: str, label: str = "Search") -> forms.CharField:
    return LimitedTextField(
        label=label, required=False, max_length=200, widget=forms.SearchInput({"placeholder": placeholder})
    )


def choice_field(label: str, names: Iterable[str]) -> forms.ChoiceField:
    return forms.ChoiceField(label=label, required=False, choices=_choices(names))


def row_choice_field(label: str, rows: models.QuerySet[Any]) -> forms.ChoiceField:
    """Returns a field that picks a row by name, and cleans to its id.

    Given a name to join on, PostgreSQL's planner cannot tell a common value from a rare one.
    """
    ids = dict(rows.values_list("name", "pk"))
    return forms.TypedChoiceField(label=label, required=False, choices=_choices(ids), coerce=ids.get)


def _choices(names: Iterable[str]) -> list[tuple[str, str]]:
    return [("", "All"), *((name, name) for name in names)]


class FilterForm(forms.Form):
    """A form that filters a list. An invalid filter matches nothing, rather than everything."""

    lookups: ClassVar[Mapping[str, str]] = {}

    def filter_queryset(self, rows: Rows) -> Rows:
        if not self.is_valid():
            return rows.none()
        for name, value in self.cleaned_data.items():
            if value:
                rows = rows.filter(self.condition(name, value))
        return rows

    def condition(self, name: str, value: str) -> models.Q:
        return models.Q(**{self.lookups[name]: value})


class AuditFilter(FilterForm):
    lookups = {"actor": "actor__icontains", "tenant": "tenant", "from": "at__gte", "until": "at__lt"}
    NOT_JOBS = "all but jobs"
    SUBJECTS = (
        *("audit", "cap", "cluster", "grant", "job", "layout", "maintenance", "member", "node", "person", "pod"),
        *("pool", "quota", "request", "sweep", "team_request", "template", "tenant", "tier", "token", "webhook"),
        "whatif",
    )

    q = search_field("Target or note")
    actor = search_field("", label="Who")

    def __init__(self, data: QueryDict, actor: Actor) -> None:
        super().__init__(data)
        self.fields["subject"] = choice_field("What", (self.NOT_JOBS, *self.SUBJECTS))
        self.fields["tenant"] = row_choice_field("Tenant", Tenant.objects.visible_to(actor))
        self.fields["from"] = TimeFilter(Time(first_if_repeated=True))
        self.fields["until"] = TimeFilter(End(first_if_repeated=True))

    def condition(self, name: str, value: Any) -> models.Q:
        if name == "q":
            return models.Q(target__icontains=value) | models.Q(note__icontains=value)
        if value == self.NOT_JOBS and name == "subject":
            return ~models.Q(action__startswith="job.")
        if name == "subject":
            return models.Q(action__startswith=f"{value}.")
        return super().condition(name, value)


class PeopleFilter(FilterForm):
    KINDS = {
        "Admins": models.Q(is_superuser=True),
        "Claimed": ~models.Q(sso_claim={}),
        "Removed": models.Q(is_active=False),
    }

    q = search_field("Username or email")
    show = choice_field("Show", KINDS)

    def condition(self, name: str, value: str) -> models.Q:
        if name == "show":
            return self.KINDS[value]
        return models.Q(username__icontains=value) | models.Q(email__icontains=value)


class RequestFilter(FilterForm):
    lookups = {"state": "state", "tenant": "tenant"}

    state = forms.ChoiceField(required=False, choices=[("", "All"), *QuotaRequest.State.choices])

    def __init__(self, data: QueryDict, actor: Actor) -> None:
        super().__init__(data)
        self.fields["tenant"] = row_choice_field("Tenant", Tenant.objects.visible_to(actor))
