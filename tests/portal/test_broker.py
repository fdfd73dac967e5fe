from contextlib import suppress

from celery import signals
from kombu import Connection, Exchange, Queue
from kombu.common import ignore_errors
from kombu.transport.redis import Channel

from portal.celery import disable_message_restore
from tests.support.stores import redis_server


def test_a_worker_with_an_unacknowledged_message_can_close_its_connection_after_redis_dies(monkeypatch):
    """These are the steps of Celery's consumer, which exits if any of them raises."""
    monkeypatch.setattr(Channel, "do_restore", Channel.do_restore)
    assert disable_message_restore in signals.worker_init._live_receivers(None)
    disable_message_restore()
    with redis_server() as redis:
        connection, held = Connection(redis.url), []
        connection.Consumer([Queue("tasks")], channel=connection.default_channel, on_message=held.append).consume()
        control = Queue("control", Exchange("control", "fanout"), auto_delete=True)
        connection.Consumer([control], channel=connection.channel()).consume()
        connection.Producer().publish("tick", routing_key="tasks")
        connection.drain_events(timeout=10)
        with suppress(TimeoutError):
            connection.drain_events(timeout=0.01)  # leaves it waiting for the next
        redis.stop()

        connection.collect()
        ignore_errors(connection, connection.close)

    assert [message.acknowledged for message in held] == [False]
    assert not connection.connected
