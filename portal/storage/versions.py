"""Compares a database's migrations with those of this version of Fairway."""

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.migrations.executor import MigrationExecutor

from tenants.errors import Refusal


def require_known_version(connection: BaseDatabaseWrapper, name: object) -> None:
    """Refuses a database that is not Fairway's, or that a newer version has migrated."""
    loader = MigrationExecutor(connection).loader
    if not any(app == "tenants" for app, _ in loader.applied_migrations):
        raise Refusal("not_a_portal", f"{name} is not the database of a Fairway portal.")
    squashed = {key for migration in loader.disk_migrations.values() for key in migration.replaces}
    if unknown := sorted(loader.applied_migrations.keys() - loader.disk_migrations.keys() - squashed):
        migration = ".".join(unknown[0])
        raise Refusal("newer_version", f"{name} is from a newer Fairway: it has {migration}. Install that version.")


def is_migrated(connection: BaseDatabaseWrapper) -> bool:
    executor = MigrationExecutor(connection)
    return not executor.migration_plan(executor.loader.graph.leaf_nodes())
