"""Start-up of the app: registers the case-insensitive lookups, and creates the default tiers after migrating."""

from django.apps import AppConfig
from django.db.models.signals import post_migrate


class TenantsConfig(AppConfig):
    name = "tenants"

    def ready(self) -> None:
        from tenants.db.lookups import register_lookups
        from tenants.models.tier import create_default_tiers

        register_lookups()
        post_migrate.connect(create_default_tiers, sender=self)
