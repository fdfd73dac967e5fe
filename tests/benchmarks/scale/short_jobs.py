"""15,000 jobs of one second from 30 teams, through the whole portal, on a simulated cluster of 500 nodes.

They ask for 1, 2, 4 or 8 GPUs, eight times the fleet in all. Four clients send each team's jobs in one bulk request.
The time runs from the first request until the last job has succeeded.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

from tests.benchmarks.scale.figures import Figure
from tests.benchmarks.scale.stack import simulated_platform, stack

JOBS, TEAMS, NODES, CLIENTS = 15_000, 30, 500, 4
GPUS = {1: 60, 2: 20, 4: 12, 8: 8}  # in a hundred jobs
TIMEOUT_S = 900


def jobs_of_a_team(count, chance):
    return [
        {"name": f"short-{number}", "image": "registry.example.com/test:1", "command": ["sleep", "1"], "gpus": gpus}
        for number, gpus in enumerate(chance.choices(list(GPUS), list(GPUS.values()), k=count))
    ]


def measure(size):
    chance, each = Random(1), round(JOBS * size / TEAMS)
    with stack() as portal, ThreadPoolExecutor(CLIENTS) as clients:
        portal.apply(simulated_platform(NODES, TEAMS))
        portal.start()
        requests = [(caller, {"jobs": jobs_of_a_team(each, chance)}) for caller in portal.callers().values()]
        began = time.perf_counter()
        for answer in clients.map(lambda request: request[0].post("jobs/bulk/", request[1]), requests):
            assert answer.status == 201, answer.body
        submitted = time.perf_counter()
        while portal.one("SELECT count(*) FROM scheduling_job WHERE finished_at IS NULL"):
            assert time.perf_counter() < began + TIMEOUT_S, "some jobs never finished"
            time.sleep(0.2)
        seconds = time.perf_counter() - began
        assert portal.one("SELECT count(*) FROM scheduling_job WHERE state = 'succeeded'") == each * TEAMS
    yield Figure("submitted to finished", each * TEAMS / seconds, "jobs/s", at_least=300)
    yield Figure("in all", seconds, "s")
    yield Figure("of which submitting", submitted - began, "s")
