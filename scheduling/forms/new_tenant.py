from collections.abc import Iterator, Mapping
from typing import Any

from django import forms
from django.http import QueryDict

from tenants.forms.tenant import TenantForm
from tenants.models import Pool, Tenant

FIGURES = ("guaranteed", "limit")


class NewTenantForm(TenantForm):
    """A tenant's fields, and a guarantee and a limit in each pool."""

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
