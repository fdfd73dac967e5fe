"""Faults of the portal's processes and servers. Each returns once it is over, and only if it took effect."""

import re
import signal
import time
from functools import partial

import redis

from tests.end_to_end.chaos import failpoints, proxy
from tests.end_to_end.chaos.stack import WORKERS
from tests.support.waiting import eventually

OUTAGE_S = (0.5, 3)
REQUEST_TIMEOUT_S = 10  # Fairway's


def kill_worker(point, run, random):
    run.stack.kill(_catch_worker(run.stack, point))
    run.stack.start("worker")


def freeze_worker(point, run, random):
    """Freezes a worker at a failpoint until another has taken over.

    A worker that was about to start a gang stays frozen until that attempt is over.
    """
    stack = run.stack
    worker = _catch_worker(stack, point)
    stack.wait_for_a_cycle()
    if attempt := re.match(r"(?:POST|PATCH) .*?run-r(\d+)-", (stack.folder / "triggered").read_text()):
        over = f"SELECT ended_at FROM scheduling_attempt WHERE id = {attempt[1]}"
        eventually(lambda: stack.value(over), f"attempt {attempt[1]} to end")
        stack.wait_for_a_cycle()
    assert worker.is_frozen
    worker.signal(signal.SIGCONT)
    eventually(lambda: not worker.is_frozen, "the worker to wake")


def _catch_worker(stack, point):
    (stack.folder / point).touch()
    return eventually(lambda: next((each for each in stack.processes["worker"] if each.is_frozen), None), point)


def two_beats(run, random):
    stack = run.stack
    first, second = stack.processes["beat"][0], stack.start("beat")
    eventually(lambda: stack.has_pulse(second), "the second beat to tick")
    for _ in range(random.randint(2, 4)):
        stack.wait_for_a_cycle()
    stack.kill(first)


def kill_web(run, random):
    run.stack.kill(run.stack.processes["web"][0])
    run.stack.start("web")
    run.stack.wait_for_web()


def flush_redis(run, random):
    with redis.Redis.from_url(run.stack.redis.url) as client:
        eventually(lambda: client.pipeline().dbsize().flushall().execute()[0], "something to flush")


def stop_redis(run, random):
    run.stack.redis.stop()
    run.users.submit()  # which must be accepted all the same
    time.sleep(random.uniform(*OUTAGE_S))
    run.stack.redis.start()
    with redis.Redis.from_url(run.stack.redis.url) as client:
        eventually(lambda: sum(each["cmd"] == "brpop" for each in client.client_list()) >= WORKERS, "every worker")


def stop_postgres(how, run, random):
    refusals = run.users.acks.refusals
    before = len(refusals)
    run.stack.postgres.stop(how)
    submission = run.threads.submit(run.users.submit)
    eventually(lambda: len(refusals) > before, "a request to be refused")
    time.sleep(random.uniform(*OUTAGE_S))
    run.stack.postgres.start()
    submission.result()


def disrupt_api_server(fault, run, random):
    with run.stack.proxy.injecting(fault):
        eventually(lambda: run.stack.proxy.hits, f"a request to find that the API server {fault}")
        time.sleep(random.uniform(*OUTAGE_S) + REQUEST_TIMEOUT_S * (fault == proxy.LATE))


def restart_api_server(run, random):
    with run.stack.plane.api_server_stopped():
        eventually(lambda: run.stack.value("SELECT error FROM scheduling_clusterstatus"), "the outage to show")


API_FAULTS = (proxy.DOWN, proxy.SLOW, proxy.THROTTLING, proxy.FAILING, proxy.DELAYS_WATCHES, proxy.DROPS_RESPONSES)
# By name: how many times it comes up in a round of all faults, and the fault.
OUTAGES = {
    **{f"a worker is killed {point}": (2, partial(kill_worker, point)) for point in failpoints.POINTS},
    **{f"a worker is frozen {point}": (1, partial(freeze_worker, point)) for point in failpoints.POINTS},
    **{f"the API server {fault}": (3, partial(disrupt_api_server, fault)) for fault in API_FAULTS},
    f"the API server {proxy.LATE}": (1, partial(disrupt_api_server, proxy.LATE)),
    "the API server is restarted": (1, restart_api_server),
    "two beats run": (4, two_beats),
    "the web process is killed": (2, kill_web),
    "Redis is flushed": (5, flush_redis),
    "Redis is down": (3, stop_redis),
    "PostgreSQL is restarted": (3, partial(stop_postgres, signal.SIGINT)),
    "PostgreSQL crashes": (3, partial(stop_postgres, signal.SIGQUIT)),
}
