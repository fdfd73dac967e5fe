"""A team that holds nothing claims its guarantee for one large gang, on a fleet that others have filled."""

from scheduling.engine.cycle import plan
from scheduling.engine.decisions import Claim, PreemptionReason
from scheduling.engine.placement.domains import spans
from scheduling.engine.types import Quota, Tenant
from tests.benchmarks.scale.figures import Figure, peak_memory
from tests.benchmarks.scale.plans import percentile, timed, verify_and_apply
from tests.support.engine.generated import BLOCK, NODE, NOW, POOL, SIZES, TRAINING, empty_cluster, running_jobs
from tests.support.engine.jobs import gang

SEEDS = range(1, 6)
FILLINGS = {"jobs of all sizes": SIZES, "jobs of one GPU": {(1, 1): 1}}


def full_cluster(size, sizes, seed, **topology):
    """Returns a full cluster with one large gang waiting. The others are guaranteed 80%, which leaves enough for it."""
    cluster, workers = empty_cluster(round(1000 * size), round(100 * size), seed), round(64 * size)
    cluster.runs = running_jobs(cluster, 1, sizes)
    cluster.tenants.append(Tenant("owner", {POOL: Quota(workers * NODE.gpus)}))
    large = gang(0, "owner", TRAINING, (POOL,), workers, NODE.gpus, submitted_at=NOW, queued_at=NOW, **topology)
    cluster.waiting = [large]
    return cluster


def reclaim(cluster, planning):
    """Plans one cycle, and returns the gang's claim and the snapshot with the plan applied."""
    snapshot = cluster.snapshot()
    with timed(planning):
        decided = plan(snapshot, NOW)
    verify_and_apply(snapshot, decided, NOW)
    (claim,) = (each for each in decided.decisions if each.job == 0 and isinstance(each, Claim))
    assert any(stop.reason is PreemptionReason.RECLAIM for stop in claim.stops)
    return claim, snapshot


def measure(size):
    for name, sizes in FILLINGS.items():
        planning, victims, blocks = [], [], []
        for seed in SEEDS:
            claim, snapshot = reclaim(full_cluster(size, sizes, seed, level=BLOCK), planning)
            victims.append(len(claim.stops))
            blocks.append(spans(map(snapshot.pool_states[POOL].hosts.get, claim.nodes))[BLOCK])
        yield Figure(f"from {name}, slowest", max(planning), "ms", at_most=250)
        yield Figure(f"from {name}, stopped, p50", percentile(victims, 50), "jobs")
        yield Figure(f"from {name}, blocks used, p50", percentile(blocks, 50), "blocks")
    yield peak_memory()
