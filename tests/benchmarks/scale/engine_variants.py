"""The first cycles on each variant of the busy cluster. They have the most to do, as nothing has settled yet."""

from tests.benchmarks.scale.engine_cycle import Cycles, changes_at
from tests.benchmarks.scale.figures import Figure, peak_memory
from tests.benchmarks.scale.plans import percentile
from tests.benchmarks.scale.variants import VARIANTS

CYCLES = 6


def measure(size):
    for name, build in VARIANTS.items():
        cycles = Cycles(build(size, seed=2), changes_at(size)).run(CYCLES)
        assert cycles.decisions, f"nothing was decided with {name}"
        yield Figure(f"{name}: first plan", cycles.planning[0], "ms")
        yield Figure(f"{name}: the next, p50", percentile(cycles.planning[1:], 50), "ms")
    yield peak_memory(at_most=500)
