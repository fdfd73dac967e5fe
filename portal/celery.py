"""The Celery application: `celery -A portal.celery worker`, and `beat`."""

import os

from celery import Celery, signals

from portal import pulse
from portal.stalls import limit_stalls

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "portal.settings")

app = Celery("fairway")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
app.set_default()  # `current_app` is per thread, and requests are served by several

signals.heartbeat_sent.connect(pulse.touch)
signals.worker_init.connect(limit_stalls)


@signals.beat_init.connect
def _pulse_with_each_tick(**_: object) -> None:
    signals.after_task_publish.connect(pulse.touch)


@signals.setup_logging.connect
def _keep_djangos_logging(**_: object) -> None:
    """Unless this signal has a receiver, Celery overrides FAIRWAY_LOG_LEVEL."""
