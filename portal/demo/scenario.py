"""The demo's fleet, its teams and their workloads. All of it is invented.

The h100 pool keeps a few nodes free, so that a visitor's gang starts; a100 runs full, so that there is a queue to see.
Neither is guaranteed in full, which leaves room to approve a request. Both can scale up, though a100 by too little to
empty its queue.
"""

from functools import partial
from typing import Any

from scheduling.simulator.generate import TeamProfile

CLUSTER = "demo"
H100, A100 = "h100", "a100"
SLICED = "sliced"  # a small pool with no past: a MIG node, a time-sliced one and a whole one
B200 = "b200"  # a pool with no past, whose workers get a network adapter with each GPU
EFA, ZONE = "vpc.amazonaws.com/efa", {"topology.kubernetes.io/zone": "east-1a"}
DRA_CLUSTER, H200 = "demo-dra", "h200"

# The role that is printed beside each username and password.
ROLES = {
    "admin": "admin of the portal",
    "lead": "lead of vision",
    "member": "member of vision, which borrows",
    "viewer": "viewer of vision",
    "neighbour": "member of speech, whose guarantee is mostly idle",
}
OWNERS = {"vision": "member", "speech": "neighbour"}  # some of these teams' past jobs are theirs


def _team(name: str, parent: str, description: str, members: dict[str, str] | None = None, **quotas: Any) -> Any:
    members = members or {f"{name}-lead": "lead"}
    return {"name": name, "parent": parent, "description": description, "members": members, "quotas": quotas}


def _quota(guaranteed: int, limit: int) -> dict[str, int]:
    return {"guaranteed": guaranteed, "limit": limit}


PLATFORM: dict[str, Any] = {
    "clusters": [
        {
            "name": CLUSTER,
            "backend": "simulated",
            "fleet": [
                {"model": "H100-80GB", "nodes": 40, "nodes_per_rack": 8, "inside": "nvswitch pcie-5"},
                {"model": "A100-80GB", "nodes": 24, "nodes_per_rack": 8, "inside": "pcie-4"},
                {"model": "A100-40GB", "nodes": 1, "gpus": 4, "mig": "2g.10gb + 5 x 1g.5gb"},
                {"model": "A100-40GB", "nodes": 1, "gpus": 4, "time_slices": 4},
                {"model": "A100-40GB", "nodes": 1, "gpus": 4},
                {"model": "B200", "nodes": 6, "labels": ZONE, "resources": {EFA: 8}},
                {"nodes": 2, "gpus": 0, "labels": ZONE},
            ],
        },
        {
            "name": DRA_CLUSTER,
            "backend": "simulated",
            "allocation": "dra",
            "fleet": [{"model": "H200", "nodes": 3, "inside": "numa-2 nvswitch pcie-5"}],
        },
    ],
    "pools": [
        {"name": H200, "cluster": DRA_CLUSTER, "model": "H200", "rate": 3.5},
        {"name": H100, "cluster": CLUSTER, "model": "H100-80GB", "max_size": 352, "rate": 2.5},
        {"name": A100, "cluster": CLUSTER, "model": "A100-80GB", "max_size": 200, "rate": 1.4},
        {"name": SLICED, "cluster": CLUSTER, "model": "A100-40GB", "rate": 1},
        {"name": B200, "cluster": CLUSTER, "model": "B200", "selector": ZONE, "per_gpu": {EFA: 1}, "rate": 5},
    ],
    "tiers": [{"name": "training", "idle_timeout": "4h"}, {"name": "experiment", "idle_timeout": "4h"}],
    "tenants": [
        {"name": "research", "description": "Foundation models"},
        {"name": "product", "description": "Models that serve customers"},
        {"name": "science", "description": "Simulation and the natural sciences"},
        _team(
            "vision",
            "research",
            "Image and video models",
            {"lead": "lead", "member": "member", "viewer": "viewer"},
            h100=_quota(56, 160) | {"budget_hours": 20_000},
            sliced=_quota(1, 4),
        ),
        _team(
            "language",
            "research",
            "Large language models",
            h100=_quota(80, 224),
            h200=_quota(16, 24),
            b200=_quota(40, 48),
        ),
        _team("speech", "research", "Recognition and synthesis", {"neighbour": "member"}, h100=_quota(96, 192)),
        _team("search", "product", "Retrieval and embeddings", h100=_quota(32, 96), sliced=_quota(6, 12)),
        _team("ranking", "product", "Recommendations", h100=_quota(16, 64), a100=_quota(24, 64), sliced=_quota(4, 8)),
        _team("robotics", "science", "Control policies", a100=_quota(32, 48)),
        _team("genomics", "science", "Sequence and protein models", a100=_quota(48, 128)),
        _team("climate", "science", "Weather emulators", a100=_quota(40, 56)),
    ],
}

# When the demo is built, one job of each of these teams has left its GPUs idle for so long.
IDLE_FOR_S = {"vision": 226 * 60, "genomics": 70 * 60, "search": 25 * 60}
LOW_GPU_USE = {"climate": "30%"}  # these teams' GPUs mostly wait for their data

# Long runs fill the fleet with few jobs, which keeps the history quick to build.
_workload = partial(TeamProfile, run_hours=18, quick_per_day=3)

HELD_BY_ITS_LIMIT = _workload(
    "robotics", target_gpus=24, largest_gang=8, sweep_gpus=48, sweeps_per_day=1.4, trial_minutes=15
)
LENDER = _workload("speech", target_gpus=8, largest_gang=8, sweep_gpus=64, sweeps_per_day=0.3)
TEAMS = {
    H100: [
        _workload("vision", target_gpus=68, quick_per_day=10, sweep_gpus=32, sweeps_per_day=0.1),
        _workload("language", target_gpus=104),
        LENDER,
        _workload("search", target_gpus=40, largest_gang=16, critical_share=0.2),
        _workload("ranking", target_gpus=28, largest_gang=16),
    ],
    A100: [
        _workload("ranking", target_gpus=16, largest_gang=8, critical_share=0.2),
        HELD_BY_ITS_LIMIT,
        _workload("genomics", target_gpus=68, largest_gang=16),
        _workload("climate", target_gpus=36, largest_gang=16, sweep_gpus=32, sweeps_per_day=0.7, trial_minutes=25),
    ],
}
# From the first start on, no long run is submitted that would take a pool's unfinished jobs past this many GPUs.
MAX_DEMAND = {H100: 280, A100: 208}
