"""Small traces for the simulator's tests, as values and as CSV text."""

from scheduling.simulator.model import SimulatedAttempt
from scheduling.simulator.runner import Replay
from scheduling.simulator.trace import Trace, TraceJob, TraceNode, TraceTenant

# The gang borrows the whole cluster, loses 100 s of work to the owner's job, and resumes spread out.
GANG = TraceJob("gang", "guest", "training", 0, 1000, 4, 8, checkpoint_every_s=200, saves_on_notice=False)
SMALL = TraceJob("small", "owner", "training", 300, 70, 1, 8)
TRACE = Trace(
    (GANG, SMALL),
    (TraceTenant("guest", 0), TraceTenant("owner", 32)),
    tuple(TraceNode(name, "H100", 8, "block", "rack") for name in "abcd"),
)
SCHEDULE = Replay(
    [
        SimulatedAttempt(
            GANG, "all", tuple("abcd"), 0, 0, 1, 0, end_s=330, notice_s=300, reason="reclaim", for_job=SMALL
        ),
        SimulatedAttempt(SMALL, "all", ("a",), 330, 330, 1, 0, end_s=400),
        SimulatedAttempt(GANG, "all", tuple("abcd"), 400, 430, 1.25, 200, is_spread=True, end_s=1430),
    ]
)

JOBS = """job,tenant,tier,submit_s,duration_s,workers,gpus_per_worker,saves_on_notice
j1,café,training,0,1200.5,2,8,1
j2,café,experiment,60,86400,1,1,0
"""
CLEAN = {
    "jobs": JOBS,
    "tenants": "tenant,guaranteed_gpus\ncafé,16\n",
    "nodes": "node,gpu_model,gpus,block,rack\nn1,H100,8,b1,r1\nn2,H100,8,b1,r1\n",
}
