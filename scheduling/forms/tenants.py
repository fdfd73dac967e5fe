"""The forms of a tenant's pages: caps, reordering, renewals, removing a member, new tenants and quota moves."""

from collections.abc import Iterator, Mapping
from typing import Any

from django import forms
from django.http import QueryDict

from scheduling.models import Job
from scheduling.specs.job_changes import LeaverSpec, ReorderSpec
from tenants.actions.quotas.caps import PersonCapSpec
from tenants.actions.quotas.requests import RenewalSpec
from tenants.forms.base import SpecForm
from tenants.forms.edits import EditForm
from tenants.forms.tenant import TenantForm
from tenants.models import PersonCap, Pool, Tenant, User
from tenants.specs.moves import QuotaMoveSpec


class PersonCapForm(EditForm[PersonCap]):
    spec = PersonCapSpec
    audited_as = "cap."
    labels = {"gpus": "Most GPUs at once"}
    hints = {
        "username": "Empty: everyone who has no cap of their own.",
        "gpus": "In each cluster. Empty removes the cap.",
    }

    def __init__(self, *args: Any, **initial: Any) -> None:
        super().__init__(*args, **initial)
        self.fields["gpus"].widget.attrs.pop("aria-required", None)

    def read(self, row: PersonCap) -> dict[str, Any]:
        return {"username": row.user.username if row.user else "", "gpus": row.gpus}

    def lock(self) -> PersonCap:
        return get_or_build_cap(Tenant.objects.select_for_update(no_key=True).get(pk=self.row.tenant_id), self.row.user)


def get_or_build_cap(tenant: Tenant, user: User | None) -> PersonCap:
    """Returns the stored cap, or else an unsaved one."""
    return tenant.person_caps.filter(user=user).first() or PersonCap(tenant=tenant, user=user)


class ReorderForm(EditForm[Job]):
    spec = ReorderSpec
    audited_as = "job.reorder"
    layout = {"": ("tier", "front")}
    labels = {"front": "Put it at the front"}
    hints = {
        "tier": "A higher one may stop the team's own jobs. From others it only reclaims the guarantee.",
        "front": "Before the team's other waiting jobs of its tier.",
    }

    def read(self, row: Job) -> dict[str, Any]:
        return {"tier": row.tier.name, "front": bool(row.precedence)}


class RenewalForm(SpecForm):
    spec = RenewalSpec
    labels = {"length": "For another"}


class LeaverForm(SpecForm):
    spec = LeaverSpec
    labels = {
        "cancel_jobs": "Cancel their jobs",
        "revoke_tokens": "Revoke the service tokens that they made",
        "take_over_tokens": "Keep their service tokens working, with me as sponsor",
    }
    hints = {
        "revoke_tokens": "They have seen the secrets. Whatever uses those tokens stops working.",
        "take_over_tokens": "They can still use the secrets, until you rotate the tokens.",
    }


FIGURES = ("guaranteed", "limit")


class NewTenantForm(TenantForm):
    """The tenant form, with a guarantee and a limit for each pool."""

    def __init__(self, data: QueryDict | None, unpromised: Mapping[Pool, int | None], /, **initial: Any) -> None:
        super().__init__(data, Tenant(), **initial)
        self.pools = list(unpromised)
        for pool, gpus in unpromised.items():
            left = "" if gpus is None else f" {gpus:,} are promised to nobody."
            texts = {
                "guaranteed": (f"Guaranteed in {pool}", f"{pool.model} GPUs.{left}"),
                "limit": (f"Limit in {pool}", "None if empty. With both empty, it cannot use this pool."),
            }
            for name, (label, hint) in texts.items():
                widget = forms.TextInput({"inputmode": "numeric"})
                control = forms.CharField(required=False, label=label, help_text=hint, widget=widget)
                self.fields[f"quotas.{pool}.{name}"] = control

    def sections(self) -> Iterator[tuple[str, list[forms.BoundField]]]:
        quotas = [field for field in self if field.name.startswith("quotas.")]
        for index, (heading, fields) in enumerate(super().sections()):
            yield heading, [field for field in fields if not field.name.startswith("quotas.")]
            if index == 0 and quotas:
                yield "Quota", quotas

    def values(self) -> dict[str, Any]:
        quotas = {
            pool.name: {name: text for name in FIGURES if (text := self.cleaned_data[f"quotas.{pool}.{name}"])}
            for pool in self.pools
        }
        return super().values() | {"quotas": {pool: quota for pool, quota in quotas.items() if quota}}


class QuotaMoveForm(SpecForm):
    spec = QuotaMoveSpec
    layout = {"": ("giver", "taker", "pool", "gpus")}
    labels = {"giver": "From", "taker": "To", "gpus": "GPUs", "running_jobs": "Jobs on those GPUs"}
    hints = {"running_jobs": "A drained job gets its grace to save, keeps its place in the queue, and may borrow."}
