"""The Celery application: `celery -A portal.celery worker`, and `beat`."""

import os
from typing import Any

from celery import Celery, signals
from django.db import close_old_connections

from portal import pulse
from portal.storage.transaction_timeouts import enable_transaction_timeouts

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "portal.settings")

app = Celery("fairway")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
app.set_default()  # `current_app` is per thread, and requests are served by several

signals.heartbeat_sent.connect(pulse.touch)
signals.worker_init.connect(enable_transaction_timeouts)


@signals.worker_init.connect
def disable_message_restore(**_: object) -> None:
    """Stops Kombu from requeueing unacknowledged messages.

    It would do so through a connection that is already gone, which ends the worker. Beat repeats every task anyway.
    """
    from kombu.transport.redis import Channel

    Channel.do_restore = False


@signals.task_prerun.connect
@signals.task_postrun.connect
def _close_stale_connections(sender: Any, **_: object) -> None:
    """Closes old or broken database connections around a task, as Django does around a request.

    An eager task is skipped, since it runs on its caller's connection.
    """
    if not sender.request.is_eager:
        close_old_connections()


@signals.beat_init.connect
def _pulse_with_each_tick(**_: object) -> None:
    signals.after_task_publish.connect(pulse.touch)


@signals.setup_logging.connect
def _keep_djangos_logging(**_: object) -> None:
    """Keeps Django's logging settings. Without a receiver for this signal, Celery overrides FAIRWAY_LOG_LEVEL."""
