"""One plan that fills an empty fleet from a long queue, within the teams' quotas."""

from scheduling.engine.cycle import plan
from scheduling.engine.decisions import Start
from scheduling.engine.placement.topology import spread
from tests.benchmarks.scale.figures import Figure, peak_memory
from tests.benchmarks.scale.plans import percentile, timed, verify_and_apply
from tests.support.engine.generated import NOW, POOL, busy_cluster

REPEATS = 3


def measure(size):
    cluster, planning = busy_cluster(size), []
    cluster.runs = []
    for _ in range(REPEATS):
        snapshot = cluster.snapshot()
        with timed(planning):
            decided = plan(snapshot, NOW)
    verify_and_apply(snapshot, decided, NOW)
    fleet, placed = snapshot.pool_states[POOL], sum(isinstance(decision, Start) for decision in decided.decisions)
    gangs = [run for run in snapshot.runs.values() if run.job.workers > 1]
    close = sum(not spread(fleet, run.job, run.nodes) for run in gangs) / len(gangs)
    allocated = 1 - fleet.free_gpus / fleet.total.gpus
    assert allocated > 0.98, "the fleet was not filled"
    assert close > 0.9, "gangs were spread out"
    yield Figure("placed", 1000 * placed / percentile(planning, 50), "jobs/s", at_least=5000)
    yield Figure("jobs", placed, "jobs")
    yield Figure("allocated", 100 * allocated, "%")
    yield Figure("gangs on the fewest racks and blocks", 100 * close, "%")
    yield peak_memory()
