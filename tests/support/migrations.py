"""Migrates the test database backwards or forwards."""

from django.db import connection
from django.db.migrations.executor import MigrationExecutor

BEFORE_CLUSTER_MODES = [("tenants", "0002_sharing_rules"), ("scheduling", "0003_maintenance_and_metering")]


def migrate(targets=None):
    executor = MigrationExecutor(connection)
    return executor.migrate(targets or executor.loader.graph.leaf_nodes()).apps
