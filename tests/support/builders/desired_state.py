"""Builders of the desired state that backends are given, with ordinary values that a test can override."""

from scheduling.manifests.desired import (
    DesiredPool,
    DesiredTenant,
    DesiredTier,
    PlacedRole,
    PoolShare,
    RunRef,
    TeamRules,
    Tenancy,
    Workload,
)
from scheduling.manifests.workload.job import pod_template
from scheduling.manifests.workload.workers import worker_pod, worker_template
from scheduling.pods.roles import ROLE_FIELDS, build_roles
from scheduling.pods.sizing import PoolLayer, apply_pool_layer
from tenants.hardware.accelerators import GPU_RESOURCE, resource_for_device

OWNER = "portal-1"
GIB = 2**30

H100 = DesiredPool("h100", "H100-80GB", gpus=32)
TRAINING = DesiredTier("training", 500)


def team(name, guaranteed=8, limit=32, *, parent=None, pool="h100", lend_limit=None, **rules):
    shares = {pool: PoolShare(guaranteed, limit, lend_limit)}
    return DesiredTenant(name, parent, f"team-{name}", shares, TeamRules(f"fairway:{name}", **rules))


def department(name, guaranteed=None, limit=None, *, parent=None):
    return DesiredTenant(name, parent, None, {} if guaranteed is None else {"h100": PoolShare(guaranteed, limit)})


def tenancy(*tenants, pools=(H100,), tiers=(TRAINING,), domains=(), resources=()):
    return Tenancy(pools, tiers, tenants, domains, resources)


def role(name, *nodes, is_awaited=True, **changes):
    """Returns a role placed on these nodes, as the portal would build it from a job's fields."""
    fields = dict.fromkeys(("command", "tolerations", "secrets", "pull_secrets", "volumes", "ports"), ())
    fields |= {name: {} for name in ("env", "resources", "node_selector", "pod")}
    fields |= {"image": "registry.example.com/train:1", "workers": len(nodes), "gpus": 2}
    fields |= {"pod_options": None, "cpu_millis": 4000, "memory_bytes": 16 * GIB, "scratch_bytes": 100 * GIB}
    layer = PoolLayer(changes.pop("resource", GPU_RESOURCE))
    (built,) = build_roles(fields | changes, [], {})
    return PlacedRole(name, nodes, built.gpus, apply_pool_layer(built, layer), layer.resource, is_awaited)


def workload(*nodes, key="j7-a1", namespace="team-vision", roles=(), **changes):
    """Returns an attempt's workload.

    It has the given `roles`, or else one role on these nodes, which takes the job's fields from `changes`.
    """
    own = {name: changes.pop(name) for name in ROLE_FIELDS if name in changes}
    roles = roles or [role("worker", *nodes, resource=resource_for_device(changes.get("device", "")), **own)]
    fields = {
        "job_id": 7,
        "job_name": "finetune",
        "attempt": 1,
        "tenant": namespace.removeprefix("team-"),
        "tier": "training",
        "pool": "h100",
        "grace_s": 300,
        "portal_url": "https://fairway.example.com",
        "token": "attempt-token",
    }
    nodes = tuple(node for each in roles for node in each.nodes)
    return Workload(ref=RunRef(key, namespace), nodes=nodes, roles=tuple(roles), **fields | changes)


def first_pod(attempt):
    """Returns the pod of rank 0, as Fairway would create it under native queueing."""
    worker = next(attempt.workers())
    template = worker_template(pod_template(attempt, worker.role, OWNER), attempt, worker.role, OWNER)
    return worker_pod(template, attempt, worker, OWNER, worker.node)
