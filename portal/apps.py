"""Start-up of the project: tunes the garbage collector, and imports the modules that connect signals."""

import gc
from importlib import import_module

from django.apps import AppConfig


class PortalConfig(AppConfig):
    name = "portal"

    def ready(self) -> None:
        # By default the garbage collector would walk all of a large fleet's jobs several times in each cycle.
        gc.set_threshold(50_000, 20, 20)
        import_module("portal.celery")
        import_module("portal.notifications.receivers")
        import_module("scheduling.tasks")  # listens for wake-ups
