"""Builds a team's Namespace, with its LimitRange, ResourceQuota, NetworkPolicy and RBAC."""

from collections import Counter
from collections.abc import Iterable, Iterator

from scheduling.manifests.desired import DesiredPool, DesiredTenant, PoolShare, TeamRules, Tenancy
from scheduling.manifests.install.rbac import RBAC, TEAM_ROLE, rule
from scheduling.manifests.names import GRANTS, MANAGED, POD_SECURITY, TENANT, TIERS, metadata, tier_name
from scheduling.manifests.tenancy.grants import BASELINE, list_granting_pools
from scheduling.manifests.workload import dra
from scheduling.pods import Manifest
from scheduling.pods.kinds import KUBECTL_KINDS, POD, TRAIN_JOB
from tenants.formats.units import format_bytes, format_cpu
from tenants.hardware.accelerators import GPU_RESOURCE, SHARED, WHOLE, device_units, resource_for_device

GUARD_NAME = "fairway"
ENFORCE, WARN, AUDIT = (f"pod-security.kubernetes.io/{mode}" for mode in ("enforce", "warn", "audit"))

READ = "get list watch"
EDIT = f"{READ} create update patch delete"
# Nothing here changes a quota, a policy, a queue or a Workload, or opens a port to the outside.
TEAM_RULES = [
    rule("", "pods configmaps secrets persistentvolumeclaims", EDIT),
    rule("", "pods/log", "get"),
    rule("", "pods/exec pods/attach pods/portforward", "get create"),
    rule("", "events limitranges resourcequotas services", READ),
    *(rule(kind.group, kind.plural, EDIT) for kind in KUBECTL_KINDS if kind is not POD),
    rule(TRAIN_JOB.group, "trainingruntimes", READ),
    rule("kueue.x-k8s.io", "localqueues workloads", READ),
    rule("policy", "poddisruptionbudgets", READ),
]


def namespace_manifests(
    tenant: DesiredTenant, tenancy: Tenancy, owner: str, *, claims: bool = False
) -> Iterator[Manifest]:
    """Yields a team's Namespace and its objects, and nothing for a department.

    The RoleBinding comes last, so that the team has no access until the limits are in place.
    """
    namespace, rules = tenant.namespace, tenant.rules
    if not namespace:
        return

    def inside(api_version: str, kind: str, name: str = GUARD_NAME, **fields: object) -> Manifest:
        meta = metadata(owner, name, namespace=namespace, labels={TENANT: tenant.name})
        return {"apiVersion": api_version, "kind": kind, "metadata": meta, **fields}

    tiers = [tier_name(owner, tier.name) for tier in tenancy.tiers if not rules.tiers or tier.name in rules.tiers]
    labels = {MANAGED: "true", TENANT: tenant.name, ENFORCE: rules.pod_security, WARN: rules.pod_security}
    annotations = {TIERS: ",".join(tiers)}
    if pools := list_granting_pools(tenant, tenancy):
        labels |= {ENFORCE: "privileged", AUDIT: BASELINE, POD_SECURITY: BASELINE}
        annotations[GRANTS] = ",".join(pools)
    meta = metadata(owner, namespace, labels=labels) | {"annotations": annotations}
    yield {"apiVersion": "v1", "kind": "Namespace", "metadata": meta}
    yield inside("v1", "LimitRange", spec={"limits": _limits(rules)})
    yield inside(
        "v1",
        "ResourceQuota",
        spec={"hard": _hard_limits(tenant, tenancy) | (_claim_limits(tenant, tenancy) if claims else {})},
    )
    yield inside("networking.k8s.io/v1", "NetworkPolicy", spec=_network_policy_spec())
    yield inside(f"{RBAC}/v1", "Role", TEAM_ROLE, rules=TEAM_RULES)
    if rules.group:
        role = {"apiGroup": RBAC, "kind": "Role", "name": TEAM_ROLE}
        group = {"apiGroup": RBAC, "kind": "Group", "name": rules.group}
        yield inside(f"{RBAC}/v1", "RoleBinding", TEAM_ROLE, roleRef=role, subjects=[group])


def gpu_limit(tenant: DesiredTenant, tenancy: Tenancy, resource: str = GPU_RESOURCE) -> int:
    """Returns the sum of a tenant's limits in the pools with this resource.

    The pool's size stands for a missing limit.
    """
    return sum(
        max(share.guaranteed, pool.gpus) if share.limit is None else share.limit
        for pool, share in list_shares(tenant, tenancy, resource)
    )


def list_shares(tenant: DesiredTenant, tenancy: Tenancy, resource: str) -> list[tuple[DesiredPool, PoolShare]]:
    """Returns the tenant's quota in each pool whose GPUs are requested under this name."""
    pools = (pool for pool in tenancy.pools if pool.resource == resource and pool.name in tenant.shares)
    return [(pool, tenant.shares[pool.name]) for pool in pools]


def slice_limits(tenant: DesiredTenant, pools: Iterable[DesiredPool]) -> dict[str, int]:
    """Returns how many slices of each resource a tenant's limits could buy.

    The cluster counts each resource apart, so this is only a backstop.
    """
    limits: Counter[str] = Counter()
    for pool in pools:
        share, allowed = tenant.shares.get(pool.name, PoolShare(0, 0)), tenant.rules.mig_profiles
        gpus = pool.gpus if share.limit is None else share.limit
        here: dict[str, int] = {}
        for device in pool.devices:
            may = device.startswith(SHARED) or not allowed or device in allowed
            most = may * gpus * (WHOLE // device_units(pool.model, device))
            resource = resource_for_device(device)  # all time slices share one
            here[resource] = max(most, here.get(resource, 0))
        limits.update(here)
    return dict(limits)


def most_slices(tenant: DesiredTenant, pools: Iterable[DesiredPool]) -> int:
    """Returns how many of the smallest slices a tenant's limits could buy, as DRA has one class for all profiles."""
    return sum(max(slice_limits(tenant, [pool]).values(), default=0) for pool in pools)


def _claim_limits(tenant: DesiredTenant, tenancy: Tenancy) -> dict[str, str]:
    """Returns the ResourceQuota's limits on DRA devices."""
    counts = {dra.GPU_CLASS: gpu_limit(tenant, tenancy), dra.MIG_CLASS: most_slices(tenant, tenancy.pools)}
    return {dra.quota_key(device_class): str(count) for device_class, count in counts.items()}


def _hard_limits(tenant: DesiredTenant, tenancy: Tenancy) -> dict[str, str]:
    # The limit, and never the guarantee: that would let only a part of a borrowing gang exist.
    caps = _amounts(tenant.rules.cpu_limit, tenant.rules.memory_limit)
    counts = {resource: gpu_limit(tenant, tenancy, resource) for resource in tenancy.gpu_resources}
    counts |= slice_limits(tenant, tenancy.pools)
    return {f"requests.{name}": str(amount) for name, amount in {**counts, **caps}.items()}


def _limits(rules: TeamRules) -> list[Manifest]:
    # Only the request is defaulted. A default limit would make every pod that requests more, and no limit, invalid.
    limits: list[Manifest] = [
        {"type": "Container", "defaultRequest": _amounts(rules.default_cpu, rules.default_memory)}
    ]
    if least := _amounts(rules.min_cpu, rules.min_memory):
        limits.append({"type": "Pod", "min": least})
    return limits


def _network_policy_spec() -> Manifest:
    """Allows traffic from the team itself and from namespaces that are no team's, such as an ingress controller's."""
    no_team = {"matchExpressions": [{"key": MANAGED, "operator": "DoesNotExist"}]}
    sources = [{"podSelector": {}}, {"namespaceSelector": no_team}]
    return {"podSelector": {}, "policyTypes": ["Ingress"], "ingress": [{"from": sources}]}


def _amounts(cpu: int | None, memory: int | None) -> dict[str, str]:
    return {**({"cpu": format_cpu(cpu)} if cpu else {}), **({"memory": format_bytes(memory)} if memory else {})}
