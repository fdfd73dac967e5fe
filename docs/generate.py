"""Fills in the generated parts of docs/reference from the specs and the `fairway` command. Run it with `make docs`.

A page marks each such part with `<!-- generated: NAME -->` and `<!-- end -->`, and the rest of it is written by hand.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import click
import django
import yaml
from django.apps import apps
from rest_framework import serializers
from rest_framework.fields import empty

if not apps.ready:  # the specs import models
    django.setup()

from portal.cli.main import main
from scheduling.specs.jobs import JobSpec
from tenants.actions.platform_file import TenantEntry
from tenants.hardware.topology_presets import PRESETS
from tenants.specs.base import Bytes, Cpu, Duration
from tenants.specs.fleet import ClusterSpec, TierSpec
from tenants.specs.pods import PodLayer, TextMap
from tenants.specs.pools import PoolSpec
from tenants.specs.tenant import QuotaSpec, TenantSpec

REFERENCE = Path(__file__).parent / "reference"
GENERATED = re.compile(r"(?s)(<!-- generated: ([\w-]+) -->\n).*?(<!-- end -->)")
TYPE_NAMES: dict[Any, str] = {
    Duration: "duration",
    Bytes: "size",
    Cpu: "CPU",
    serializers.BooleanField: "boolean",
    serializers.IntegerField: "integer",
    serializers.FloatField: "number",
    serializers.ListField | serializers.ListSerializer: "list",
    serializers.DictField | serializers.JSONField | serializers.Serializer | TextMap | PodLayer: "map",
}
CLIENT_OPTIONS = {"--json", "--retry-for"}  # every client command has them, so the page describes them once

Fields = Mapping[str, Any]


def render_pages() -> dict[Path, str]:
    """Returns each reference page as it should be, with its generated parts up to date."""
    parts = _render_field_tables() | _render_command_lists() | {"topology-presets": _render_presets()}
    return {
        page: GENERATED.sub(lambda found: f"{found[1]}{parts[found[2]]}\n{found[3]}", page.read_text())
        for page in sorted(REFERENCE.glob("*.md"))
    }


def _render_field_tables() -> dict[str, str]:
    descriptions = yaml.safe_load((REFERENCE / "descriptions.yaml").read_text())
    job = dict(_flatten(JobSpec().fields))
    overrides = [path.removeprefix("roles.") for path in job if path.removeprefix("roles.") in job.keys() - {path}]
    for path in overrides:
        del job[f"roles.{path}"]
    tenant = TenantSpec().fields
    tenant_entry = {name: tenant.get(name, field) for name, field in TenantEntry().fields.items()}
    sections = {
        "job": job,
        "cluster": dict(_flatten(ClusterSpec().fields)),
        "pool": dict(_flatten(PoolSpec().fields)),
        "tier": dict(_flatten(TierSpec().fields)),
        "tenant": dict(_flatten(tenant_entry)),
        "quota": dict(_flatten(QuotaSpec().fields)),
    }
    tables = {name: render_field_table(fields, descriptions[name]) for name, fields in sections.items()}
    return tables | {"role-fields": _join_as_code(path for path in overrides if "." not in path) + "."}


def _flatten(fields: Fields, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each writable field under its dotted path, followed by the fields nested in it."""
    for name, field in fields.items():
        if not field.read_only:
            yield prefix + name, field
            if isinstance(nested := getattr(field, "child", field), serializers.Serializer):
                yield from _flatten(nested.fields, f"{prefix}{name}.")


def render_field_table(fields: Fields, descriptions: Mapping[str, str]) -> str:
    """Returns a Markdown table of the fields. A description takes the place of the field's own `help_text`."""
    if unknown := descriptions.keys() - fields.keys():
        raise ValueError(f"descriptions.yaml describes fields that do not exist: {', '.join(sorted(unknown))}.")
    rows = ["| Field | Type | Description |", "|---|---|---|"]
    for path, field in fields.items():
        if not (description := descriptions.get(path) or field.help_text):
            raise ValueError(f"The field {path} needs a help_text, or an entry in docs/reference/descriptions.yaml.")
        if "by default" not in description.lower():
            description += _describe_default(field)
        rows.append(f"| `{path}` | {_describe_type(field)} | {description} |")
    return "\n".join(rows)


def _describe_type(field: Any) -> str:
    if isinstance(field, serializers.ChoiceField):
        return _join_as_code(field.choices)
    return next((name for kind, name in TYPE_NAMES.items() if isinstance(field, kind)), "text")


def _describe_default(field: Any) -> str:
    """Returns a sentence on what happens when the field is left out, or nothing if it is then just empty."""
    if field.required:
        return " Required."
    default = field.default
    if default is empty and isinstance(field.parent, serializers.ModelSerializer):
        default = getattr(field.parent.Meta.model(), field.source, None)
    if not isinstance(default, int | float | str) or default == "":
        return ""
    written = field.to_representation(default)
    return f" Default: `{str(written).lower() if isinstance(written, bool) else written}`."


def _render_presets() -> str:
    return "\n".join(
        f"- `{name}`: " + ", ".join(f"{level} (`{label}`)" for level, label in levels.items())
        for name, levels in PRESETS.items()
    )


def _render_command_lists() -> dict[str, str]:
    commands = dict(main.commands)
    admin = commands.pop("admin")
    assert isinstance(admin, click.Group)
    client = [each for each in commands.values() if {param.opts[0] for param in each.params} >= CLIENT_OPTIONS]
    local = [each for each in commands.values() if each not in client]
    return {
        "client-commands": "\n".join(_render_command("fairway", each, CLIENT_OPTIONS) for each in client),
        "local-commands": "\n".join(_render_command("fairway", each) for each in local),
        "admin-commands": "\n".join(_render_command("fairway admin", each) for each in admin.commands.values()),
    }


def _render_command(parent: str, command: click.Command, omitted: Iterable[str] = ()) -> str:
    """Returns a list item with the command's usage, its help and its options."""
    if not command.help:
        raise ValueError(f"The command {command.name} needs a docstring.")
    context = click.Context(command)
    usage = " ".join([parent, str(command.name), *command.collect_usage_pieces(context)[1:]])
    options = [each for each in command.params if isinstance(each, click.Option) and each.opts[0] not in omitted]
    signatures = [record[0] for each in options if (record := each.get_help_record(context))]
    item = f"- **`{usage}`**: {' '.join(command.help.split())}"
    return f"{item}\n  Options: {_join_as_code(signatures)}." if signatures else item


def _join_as_code(names: Iterable[Any]) -> str:
    return ", ".join(f"`{name}`" for name in names)


if __name__ == "__main__":
    for path, text in render_pages().items():
        path.write_text(text)
