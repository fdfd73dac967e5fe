"""The commands that list removed tenants and restore one."""

import click

from portal.cli.client.output import show, show_table
from portal.cli.local import opened_portal
from tenants.errors import NotFound


@click.command()
def removed_tenants() -> None:
    """List the teams and departments that were removed."""
    with opened_portal():
        from tenants.models import Tenant

        rows = [
            (tenant.name, tenant.kind, tenant.parent, tenant.namespace, f"{tenant.removed_at:%Y-%m-%d %H:%M} UTC")
            for tenant in Tenant.objects.removed().select_related("parent")
        ]
    show_table(("name", "kind", "department", "namespace", "removed"), rows, empty="No tenant has been removed.")


@click.command()
@click.argument("name")
@click.option("--yes", is_flag=True, help="Do not ask first.")
def restore_tenant(name: str, yes: bool) -> None:
    """Show what a removed tenant would get back, and restore it."""
    with opened_portal():
        from scheduling.actions.tenants import lifecycle as actions
        from tenants.actor import COMMAND_LINE
        from tenants.models import Tenant

        if (tenant := Tenant.objects.filter(name=name).first()) is None:
            raise NotFound(f"There is no tenant named {name!r}.")
        for effect in actions.preview_restore(tenant, actor=COMMAND_LINE):
            show(effect)
        if not yes:
            click.confirm(f"Restore {tenant}?", abort=True, err=True)
        show(f"Restored {actions.restore_tenant(tenant, actor=COMMAND_LINE)}.")
