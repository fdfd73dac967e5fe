"""Faults of the portal's processes and servers. Each returns once it is over, and only if it took effect."""

import re
import signal
import time
from functools import partial

import redis

from tests.end_to_end.chaos import proxy, traps
from tests.end_to_end.chaos.rig import WORKERS
from tests.support.serving import eventually

OUTAGE_S = (0.5, 3)
REQUEST_TIMEOUT_S = 10  # Fairway's


def kill_worker(point, run, random):
    run.rig.kill(_catch_worker(run.rig, point))
    run.rig.start("worker")


def freeze_worker(point, run, random):
    """Until another has taken over. One that was about to start a gang sleeps until that attempt is over."""
    rig = run.rig
    worker = _catch_worker(rig, point)
    rig.wait_for_a_cycle()
    if attempt := re.match(r"(?:POST|PATCH) .*?run-r(\d+)-", (rig.folder / "sprung").read_text()):
        over = f"SELECT ended_at FROM scheduling_attempt WHERE id = {attempt[1]}"
        eventually(lambda: rig.value(over), f"attempt {attempt[1]} to end")
        rig.wait_for_a_cycle()
    assert worker.is_frozen
    worker.signal(signal.SIGCONT)
    eventually(lambda: not worker.is_frozen, "the worker to wake")


def _catch_worker(rig, point):
    (rig.folder / point).touch()
    return eventually(lambda: next((each for each in rig.processes["worker"] if each.is_frozen), None), point)


def two_beats(run, random):
    rig = run.rig
    first, second = rig.processes["beat"][0], rig.start("beat")
    eventually(lambda: rig.has_pulse(second), "the second beat to tick")
    for _ in range(random.randint(2, 4)):
        rig.wait_for_a_cycle()
    rig.kill(first)


def kill_web(run, random):
    run.rig.kill(run.rig.processes["web"][0])
    run.rig.start("web")
    run.rig.wait_for_web()


def flush_redis(run, random):
    with redis.Redis.from_url(run.rig.redis.url) as client:
        eventually(lambda: client.pipeline().dbsize().flushall().execute()[0], "something to flush")


def stop_redis(run, random):
    run.rig.redis.stop()
    run.users.submit()  # which must be accepted all the same
    time.sleep(random.uniform(*OUTAGE_S))
    run.rig.redis.start()
    with redis.Redis.from_url(run.rig.redis.url) as client:
        eventually(lambda: sum(each["cmd"] == "brpop" for each in client.client_list()) >= WORKERS, "every worker")


def stop_postgres(how, run, random):
    refusals = run.users.promises.refusals
    before = len(refusals)
    run.rig.postgres.stop(how)
    submission = run.threads.submit(run.users.submit)
    eventually(lambda: len(refusals) > before, "a request to be refused")
    time.sleep(random.uniform(*OUTAGE_S))
    run.rig.postgres.start()
    submission.result()


def trouble_api_server(trouble, run, random):
    with run.rig.proxy.troubled(trouble):
        eventually(lambda: run.rig.proxy.hits, f"a request to find that the API server {trouble}")
        time.sleep(random.uniform(*OUTAGE_S) + REQUEST_TIMEOUT_S * (trouble == proxy.LATE))


def restart_api_server(run, random):
    with run.rig.plane.api_server_stopped():
        eventually(lambda: run.rig.value("SELECT error FROM scheduling_clusterstatus"), "the outage to show")


TROUBLES = (proxy.DOWN, proxy.SLOW, proxy.THROTTLING, proxy.FAILING, proxy.BEHIND, proxy.FORGETFUL)
# By name: how many times it comes up in a round of all faults, and the fault.
OUTAGES = {
    **{f"a worker is killed {point}": (2, partial(kill_worker, point)) for point in traps.POINTS},
    **{f"a worker is frozen {point}": (1, partial(freeze_worker, point)) for point in traps.POINTS},
    **{f"the API server {trouble}": (3, partial(trouble_api_server, trouble)) for trouble in TROUBLES},
    f"the API server {proxy.LATE}": (1, partial(trouble_api_server, proxy.LATE)),
    "the API server is restarted": (1, restart_api_server),
    "two beats run": (4, two_beats),
    "the web process is killed": (2, kill_web),
    "Redis is flushed": (5, flush_redis),
    "Redis is down": (3, stop_redis),
    "PostgreSQL is restarted": (3, partial(stop_postgres, signal.SIGINT)),
    "PostgreSQL crashes": (3, partial(stop_postgres, signal.SIGQUIT)),
}
