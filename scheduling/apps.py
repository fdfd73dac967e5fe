"""The Django app's configuration."""

from django.apps import AppConfig
from django.db.models.signals import post_migrate


class SchedulingConfig(AppConfig):
    name = "scheduling"

    def ready(self) -> None:
        from scheduling.snapshot.triggers import install_triggers

        post_migrate.connect(install_triggers, sender=self)
