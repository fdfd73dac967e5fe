"""How requests for a cycle are coalesced in a worker."""

import pytest

from scheduling import tasks
from scheduling.control import cycle

CLUSTER = 1


@pytest.fixture
def queued(monkeypatch):
    messages = []
    monkeypatch.setattr(tasks.cycle, "apply_async", lambda args, **_: messages.append(args))
    return messages


@pytest.fixture
def work(queued, monkeypatch):
    """Returns a function that takes the one queued message, and runs its argument in place of the cycle."""

    def run(as_cycle):
        monkeypatch.setattr(cycle, "run_cycle", as_cycle)
        tasks.cycle.push_request(called_directly=False)
        try:
            tasks.cycle.run(*queued.pop())
        finally:
            tasks.cycle.pop_request()

    tasks.queue_cycle(CLUSTER)
    return run


def test_requests_before_a_cycle_queue_no_second_one(work, queued):
    tasks.queue_cycle(CLUSTER)
    work(lambda _: False)
    assert queued == []


def test_requests_during_a_cycle_queue_one_more(work, queued):
    work(lambda _: tasks.queue_cycle(CLUSTER) or tasks.queue_cycle(CLUSTER))
    assert queued == [(CLUSTER,)]


def test_a_launch_that_is_under_way_does_not_wait_for_the_tick(work, queued):
    work(lambda _: True)
    assert queued == [(CLUSTER,)]


def test_a_failed_cycle_does_not_block_the_next(work, queued):
    with pytest.raises(ZeroDivisionError):
        work(lambda _: 1 / 0)
    tasks.queue_cycle(CLUSTER)
    assert queued == [(CLUSTER,)]
