"""32 clients, each of a team of its own, send 6,000 jobs one at a time, each as soon as its last is answered.

Every request has an idempotency key and a new connection. The control cycle runs meanwhile: it starts the first jobs on
a simulated cluster of 1,000 GPUs, and the rest wait. The clients share the machine with the portal.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

from scheduling.simulator.figures import percentile
from tests.benchmarks.scale.figures import Figure
from tests.benchmarks.scale.stack import simulated_platform, stack

JOBS, CLIENTS, NODES = 6000, 32, 125


def submit(caller, count, seed):
    chance = Random(seed)
    for number in range(count):
        job = {"name": f"train-{number}", "image": "registry.example.com/train:1", "gpus": chance.choice([1, 2, 4, 8])}
        began = time.perf_counter()
        answer = caller.post("jobs/", job | {"env": {"SEED": str(number)}}, headers={"Idempotency-Key": str(number)})
        yield answer.status, time.perf_counter() - began


def measure(size):
    each = round(JOBS * size / CLIENTS)
    with stack() as portal, ThreadPoolExecutor(CLIENTS) as clients:
        portal.apply(simulated_platform(NODES, CLIENTS))
        portal.start()
        runs = [submit(caller, each, seed) for seed, caller in enumerate(portal.callers().values())]
        began = time.perf_counter()
        statuses, waits = zip(*(answer for answers in clients.map(list, runs) for answer in answers), strict=True)
        seconds, accepted = time.perf_counter() - began, statuses.count(201)
        assert portal.one("SELECT count(*) FROM scheduling_job") == accepted
        assert portal.one("SELECT count(*) FROM scheduling_attempt")
    yield Figure("accepted", accepted / seconds, "jobs/s", at_least=100)
    yield Figure("errors", len(statuses) - accepted, "requests", at_most=0)
    yield Figure("answer, p95", percentile(waits, 95) * 1000, "ms")
