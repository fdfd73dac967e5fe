import gc
from importlib import import_module

from django.apps import AppConfig
from django.db.backends.signals import connection_created

from portal.storage.timestamps import read_timestamps_quickly


class PortalConfig(AppConfig):
    name = "portal"

    def ready(self) -> None:
        # By default the collector would walk all of a large fleet's jobs several times in each cycle.
        gc.set_threshold(50_000, 20, 20)
        connection_created.connect(read_timestamps_quickly)
        import_module("portal.celery")
        import_module("portal.notifications.receivers")
        import_module("scheduling.tasks")  # listens for wake-ups
