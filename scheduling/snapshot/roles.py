"""Converts pod templates to the engine's roles: what each worker takes of a node, and which nodes it accepts."""

import hashlib
import json
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from scheduling.engine import types
from scheduling.engine.resources import HOST_PORT, Resources
from scheduling.engine.state.snapshot import Snapshot
from scheduling.models import Job, Node
from scheduling.pods import Manifest
from scheduling.pods.affinity import host_ports, is_one_per_node
from scheduling.pods.job_fields import ENGINE, POD, list_fields
from scheduling.pods.requests import accelerators, pod_requests
from scheduling.pods.roles import RoleTemplate, build_roles
from scheduling.pods.sizing import (
    PoolLayer,
    apply_pool_layer,
    fill_unset_resources,
    list_unset_resources,
)
from scheduling.snapshot.catalog import pod_maximums
from scheduling.snapshot.eligibility import Eligibility, NodeFacts
from scheduling.snapshot.flavor_pools import split_flavor
from scheduling.snapshot.pod_layers import BASELINE, pool_layer
from scheduling.snapshot.rows import get_nodes
from scheduling.snapshot.shares import TeamSizing, get_team_sizing, planned_shares
from tenants.models import Cluster, Pool, Tenant

PLANNED_FIELDS = list_fields(POD | ENGINE)
# A stand-in for each of the pod's other fields, which cannot change where it fits.
UNPLANNED_FIELDS: dict[str, object] = {name: {} for name in list_fields(POD, without=ENGINE)} | {"scratch_bytes": 1}
PLANNED_OF_A_POD = ("nodeSelector", "affinity", "tolerations", "overhead", "resources", "hostNetwork")
PLANNED_OF_A_CONTAINER = ("name", "resources", "restartPolicy", "ports")
MAX_MEMOIZED = 50_000
MAX_HOST_PORTS = 16  # of one pod that are kept from other pods, as the engine indexes every node by each


class WorkerDemand(NamedTuple):
    """The parts of a job's pod templates that decide where it fits. Jobs that are alike share one."""

    roles: str  # as JSON, which is small and can be hashed
    is_fixed: bool  # its pods were made with kubectl, so they get no layer from a pool and no share of a node


class Sizing(NamedTuple):
    """One role in one flavor, as the engine plans it."""

    role: types.Role
    shared: tuple[str, ...]  # the resources of which it gets its GPUs' share, and that are planned at less


def get_demand(job: Job) -> WorkerDemand:
    """Returns what the job's pods ask of nodes, before any pool or team is considered."""
    fields = {name: getattr(job, name) for name in PLANNED_FIELDS}
    is_fixed = job.origin != Job.Origin.PORTAL
    if job.roles or job.pod:
        return _demand(fields, job.roles, is_fixed)
    return _demand_of_fields(json.dumps(fields), is_fixed)


def fit_digest(job: Job) -> str:
    """Returns a digest of what decides where the job fits beyond its flat size, or "" if nothing does.

    That is its pods, and the time for which it needs its nodes. Causes of waiting are recorded under it.
    """
    found = [get_demand(job).roles if job.pod or job.roles else "", job.time_limit_s, job.saves_on_notice]
    return hashlib.sha256(json.dumps(found).encode()).hexdigest()[:16] if any(found) else ""


@lru_cache(maxsize=16_384)
def _demand_of_fields(fields: str, is_fixed: bool) -> WorkerDemand:
    return _demand(json.loads(fields), [], is_fixed)


def _demand(fields: Mapping[str, object], entries: list[Manifest], is_fixed: bool) -> WorkerDemand:
    roles = build_roles({**fields, **UNPLANNED_FIELDS}, entries, {})
    written = [(role.name, role.workers, role.gpus, _planned_part(role.template)) for role in roles]
    return WorkerDemand(sys.intern(json.dumps(written, sort_keys=True)), is_fixed)


def _planned_part(template: Manifest) -> Manifest:
    def only(keys: Iterable[str], fields: Manifest) -> Manifest:
        return {key: fields[key] for key in keys if fields.get(key)}

    spec = only(PLANNED_OF_A_POD, template["spec"])
    for group in ("containers", "initContainers"):
        spec[group] = [only(PLANNED_OF_A_CONTAINER, each) for each in template["spec"].get(group) or ()]
    # Labels matter only to anti-affinity, and would otherwise make every job's demand its own.
    return {"metadata": only(["labels"] * ("affinity" in spec), template.get("metadata") or {}), "spec": spec}


@dataclass(frozen=True)
class _Basis:
    """All of a cluster that roles are worked out from."""

    pools: tuple[tuple[object, ...], ...]
    shares: Mapping[str, Mapping[str, int]]
    nodes: tuple[NodeFacts, ...]
    pod_maximums: Mapping[str, Mapping[str, int]]  # by namespace


class RolePlanner:
    """Works out roles for one cluster's pools and nodes, and remembers them for as long as those do not change."""

    def __init__(self, pools: Iterable[Pool], basis: _Basis) -> None:
        self.basis, self.pools = basis, {pool.name: pool for pool in pools}
        self._eligibility = Eligibility(basis.nodes, self.pools.values())
        self._sizings: dict[tuple[object, ...], tuple[Sizing, ...]] = {}
        self._roles: dict[tuple[object, ...], dict[str, tuple[types.Role, ...]]] = {}

    def team_sizing(self, team: Tenant, snapshot: Snapshot | None = None) -> TeamSizing:
        """Returns how the team's workers are sized. Its caps are known only from a snapshot."""
        most = self.basis.pod_maximums.get(team.namespace, {})
        if snapshot is None:
            return get_team_sizing(team, most, {}, {})
        sizes = {
            name: pool_state.cards for name, pool_state in snapshot.pool_states.items() if not pool_state.pool.flavor_of
        }
        return get_team_sizing(team, most, snapshot.ledger.tenants, sizes)

    def roles(
        self, demand: WorkerDemand, flavors: tuple[str, ...], team: TeamSizing, volume_terms: str = ""
    ) -> dict[str, tuple[types.Role, ...]]:
        """Returns `types.Job.roles`, as the same object for the same arguments."""
        if (found := self._roles.get(key := (demand, flavors, team, volume_terms))) is None:
            if len(self._roles) > MAX_MEMOIZED:
                self._roles, self._sizings = {}, {}
                self._eligibility = Eligibility(self.basis.nodes, self.pools.values())
            found = self._roles[key] = {
                flavor: tuple(sizing.role for sizing in self.sizings(demand, flavor, team, volume_terms))
                for flavor in flavors
            }
        return found

    def sizings(
        self, demand: WorkerDemand, flavor: str, team: TeamSizing, volume_terms: str = ""
    ) -> tuple[Sizing, ...]:
        """Returns each of a job's roles in one flavor. `volume_terms` is as in a PreflightResult."""
        if (found := self._sizings.get(key := (demand, flavor, team, volume_terms))) is None:
            terms = json.loads(volume_terms or "{}")
            roles = (RoleTemplate(*written) for written in json.loads(demand.roles))
            found = self._sizings[key] = tuple(
                self._sizing(role, demand.is_fixed, flavor, team, terms.get(role.name, ())) for role in roles
            )
        return found

    def _sizing(
        self, role: RoleTemplate, is_fixed: bool, flavor: str, team: TeamSizing, volume_terms: Iterable[list[Manifest]]
    ) -> Sizing:
        name, device = split_flavor(flavor)
        layer = pool_layer(self.pools[name], device) if name in self.pools else PoolLayer()
        template = role.template if is_fixed else apply_pool_layer(role, layer)
        open_ = [] if is_fixed or not role.gpus else list_unset_resources(template, layer)
        planned = team.planned(open_, self.basis.shares.get(name, {}), role.gpus * layer.cost)
        least = {name: min(amount, BASELINE[name]) for name, amount in planned.items()}
        spec = fill_unset_resources(template, layer, planned, team.defaults, least)["spec"]
        asked = pod_requests(spec, team.defaults)
        for resource in (*accelerators(asked, [layer.resource]), "pods"):
            del asked[resource]
        nodes, tolerations = self._eligibility.of(spec, volume_terms)
        most = 1 if is_one_per_node(template) else None
        asked.update(HOST_PORT + port for port in host_ports(spec)[:MAX_HOST_PORTS])
        resources = Resources(asked, gpus=role.gpus)
        return Sizing(types.Role(role.name, role.workers, resources, nodes, tolerations, most), tuple(planned))


_planners: dict[int, RolePlanner] = {}  # by cluster


def get_role_planner(cluster: Cluster, rows: Mapping[str, Node] | None = None) -> RolePlanner:
    """Returns the cluster's planner, which is the last one unless a pool or a node has changed in what it reads.

    A caller that has just read the cluster's nodes passes them as `rows`.
    """
    pools, nodes = list(cluster.pools.all()), (get_nodes(cluster) if rows is None else rows).values()
    basis = _Basis(
        tuple((p.name, p.model, p.selector, p.resource, p.per_gpu, p.pod, bool(p.max_size)) for p in pools),
        planned_shares(pools, nodes),
        tuple(NodeFacts(node.name, node.model, node.labels, node.taints, node.taint_specs) for node in nodes),
        pod_maximums(cluster),
    )
    if (planner := _planners.get(cluster.pk)) is None or planner.basis != basis:
        planner = _planners[cluster.pk] = RolePlanner(pools, basis)
    return planner
