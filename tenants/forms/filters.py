"""Filters that live in a list page's URL."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, TypeVar

from django import forms
from django.db import models
from django.http import QueryDict

from tenants.actor import Actor
from tenants.models import QuotaRequest, Tenant

Rows = TypeVar("Rows", bound=models.QuerySet[Any])


def search(placeholder: str) -> forms.CharField:
    widget = forms.SearchInput({"placeholder": placeholder})
    return forms.CharField(label="Search", required=False, max_length=200, widget=widget)


def one_of(label: str, names: Iterable[str]) -> forms.ChoiceField:
    return forms.ChoiceField(label=label, required=False, choices=[("", "All"), *((name, name) for name in names)])


class FilterForm(forms.Form):
    """A filter that makes no sense matches nothing, rather than everything."""

    lookups: ClassVar[Mapping[str, str]] = {}

    def narrow(self, rows: Rows) -> Rows:
        if not self.is_valid():
            return rows.none()
        for name, value in self.cleaned_data.items():
            if value:
                rows = rows.filter(self.condition(name, value))
        return rows

    def condition(self, name: str, value: str) -> models.Q:
        return models.Q(**{self.lookups[name]: value})


class AuditFilter(FilterForm):
    lookups = {"actor": "actor__icontains", "tenant": "tenant__name"}
    SUBJECTS = ("cluster", "job", "member", "person", "pool", "quota", "request", "tenant", "tier", "token")

    q = search("Target or note")
    actor = forms.CharField(label="Who", required=False, max_length=200, widget=forms.SearchInput)

    def __init__(self, data: QueryDict, actor: Actor) -> None:
        super().__init__(data)
        self.fields["subject"] = one_of("What", self.SUBJECTS)
        self.fields["tenant"] = one_of("Tenant", Tenant.objects.visible_to(actor).values_list("name", flat=True))

    def condition(self, name: str, value: str) -> models.Q:
        if name == "q":
            return models.Q(target__icontains=value) | models.Q(note__icontains=value)
        if name == "subject":
            return models.Q(action__startswith=f"{value}.")
        return super().condition(name, value)


class PeopleFilter(FilterForm):
    lookups = {"q": "username__icontains"}

    q = search("Username")


class RequestFilter(FilterForm):
    lookups = {"state": "state", "tenant": "tenant__name"}

    state = forms.ChoiceField(required=False, choices=[("", "All"), *QuotaRequest.State.choices])

    def __init__(self, data: QueryDict, actor: Actor) -> None:
        super().__init__(data)
        self.fields["tenant"] = one_of("Tenant", Tenant.objects.visible_to(actor).values_list("name", flat=True))
