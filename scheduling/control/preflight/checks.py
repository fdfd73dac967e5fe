"""Asks the cluster whether a job's pods have the objects and disks that they refer to, and would be accepted.

It also records the catalog of job kinds and pod limits, which web processes need in order to read a job.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from uuid import UUID

from django.db.models import Max
from django.utils import timezone

from scheduling.clusters.base import Backend
from scheduling.clusters.capabilities import PreflightClient
from scheduling.control.backends import get_backend, get_preflight_client
from scheduling.control.lease import Lease
from scheduling.control.reconcile import build_workload
from scheduling.credentials.masking import mask_of
from scheduling.engine import types
from scheduling.models import Attempt, Catalog, Hold, Job, Node
from scheduling.pods import Manifest
from scheduling.pods.references import CLAIM, references
from scheduling.pods.roles import RoleTemplate
from scheduling.snapshot.flavor_pools import flavor_name
from scheduling.snapshot.flavors import USUAL_REPLICAS
from scheduling.snapshot.preflight import PASSED, PreflightResult, has_custom_pod
from scheduling.snapshot.roles import get_demand, get_role_planner
from tenants.hardware.accelerators import time_slice
from tenants.models import Cluster, Pool

MAX_MISSING = 20  # objects that one answer names
# What a refusal says of objects that exist only for the dry run, or that its reader has no need to know.
SAMPLE_NAMES = r"""pods "run-r0-\S+" is forbidden: |ValidatingAdmissionPolicy 'fairway-.*? denied request: """
Terms = Mapping[str, list[list[Manifest]]]  # by role, the node selector terms of each of its volumes
CATALOG_EVERY = timedelta(seconds=5)

_catalogued_at: dict[UUID, datetime] = {}  # by cluster


def check_draft(job: Job) -> PreflightResult:
    """Checks a job that has not been submitted. It writes nothing, in the database or the cluster."""
    backend = get_backend(job.cluster)
    if (client := get_preflight_client(backend)) is None:
        return PASSED
    refusals = dry_run_pods(job, backend)
    for companion in job.companions:
        if problem := client.provide(job.tenant.namespace, companion, dry_run=True):
            refusals = dict.fromkeys(job.pools, problem)
    return replace(check_references(job, client, [], to_apply=job.companions), refusals=refusals)


def check_references(
    job: Job,
    client: PreflightClient,
    problems: list[str],
    to_apply: Collection[Manifest] = (),
    restarting: int | None = None,
) -> PreflightResult:
    """Looks up the objects that the job's pods refer to, except its own companions in `to_apply`."""
    coming, missing = {(each["kind"], each["metadata"]["name"]) for each in to_apply}, list(problems)
    terms: defaultdict[str, list[list[Manifest]]] = defaultdict(list)
    on_disk: defaultdict[str, list[RoleTemplate]] = defaultdict(list)
    for role in job.pod_sets():
        for reference in references(role.template["spec"]):
            if (reference.kind, reference.name) not in coming and len(missing) < MAX_MISSING:
                found = client.look_up(job.tenant.namespace, reference, restarting)
                missing += [found.problem] if found.problem else []
                terms[role.name] += found.node_terms
                on_disk[reference.name] += [role] * found.is_on_one_node
    shared = {name: roles for name, roles in on_disk.items() if sum(role.workers for role in roles) > 1}
    if shared and not job.wants_slices:
        missing += list_unshareable_disks(job, shared)
        sharing = {role.name for roles in shared.values() for role in roles}
        node = choose_node_for_disk(job, sharing, terms)
        for name in sharing if node else ():
            terms[name].append([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}])
    restricted = {role: each for role, each in terms.items() if each}
    return PreflightResult(tuple(dict.fromkeys(missing)), json.dumps(restricted, sort_keys=True) if restricted else "")


def dry_run_pods(job: Job, backend: Backend) -> dict[str, str]:
    """Returns, by pool, why the API server would refuse the job's pods there."""
    if not has_custom_pod(job):
        return {}
    device = time_slice(USUAL_REPLICAS) if job.shared else job.mig
    sample = {"pk": 0, "job": job, "number": 1, "tenant": job.tenant, "nodes": [""] * job.workers, "device": device}
    planner, demand, answers = get_role_planner(job.cluster), get_demand(job), {}
    team = planner.team_sizing(job.tenant)
    for pool in job.cluster.pools.filter(name__in=job.pools):
        roles = (sizing.role for sizing in planner.sizings(demand, flavor_name(pool.name, device), team))
        attempt = Attempt(pool=pool, resources={role.name: dict(role.resources) for role in roles}, **sample)
        answers[pool.name] = backend.check(build_workload(attempt))
    # The whole team reads a refusal, which may quote a value.
    return {pool: mask_of(job).text(re.sub(SAMPLE_NAMES, "", text)) for pool, text in answers.items() if text}


def list_unshareable_disks(job: Job, roles_by_claim: Mapping[str, list[RoleTemplate]]) -> list[str]:
    """Returns a sentence on each such disk that more workers mount than one node holds."""
    most = job.cluster.nodes.aggregate(most=Max("gpus"))["most"]
    return [
        f"The {CLAIM} {name} can be mounted on only one node, but workers with {gpus} GPUs use it. Use ReadWriteMany."
        for name, roles in roles_by_claim.items()
        if most and (gpus := sum(role.workers * role.gpus for role in roles)) > most
    ]


def choose_node_for_disk(job: Job, sharing: Collection[str], terms: Terms) -> str | None:
    """Returns the node to which the roles `sharing` a disk are kept, or None if no node would hold them.

    It is the one that the job, or one like it, has been given already; else the fullest with room, or the emptiest.
    """
    cluster, taken = job.cluster, Counter[str]()
    live = Attempt.objects.live().filter(pool__cluster=cluster)
    for attempt in live.select_related("job").only("nodes", "gpus", "job__role_counts"):
        taken.update(attempt.devices_by_node)
    given = {
        name
        for rows in (live, Hold.objects.filter(pool__cluster=cluster))
        for names in rows.filter(job__preflight=job.preflight).values_list("nodes", flat=True)
        for name in names
    }
    cordoned = set(cluster.cordons.in_force().values_list("node", flat=True))
    windows, ranked = list(cluster.maintenance.unexpired(timezone.now())), []
    for pool, node, gpus in _list_large_nodes(job, sharing, terms):
        spare = node.gpus - node.external_gpus - taken[node.name] - gpus
        is_closed = node.name in cordoned or not node.is_schedulable
        will_close = any(window.covers(node, pool.name) for window in windows)
        ranked.append((is_closed, node.name not in given, will_close, spare < 0, abs(spare), node.name))
    return min(ranked)[-1] if ranked else None


def _list_large_nodes(job: Job, sharing: Collection[str], terms: Terms) -> Iterator[tuple[Pool, Node, int]]:
    """Yields each node that would hold these roles if it were empty, with its pool and the GPUs that they take."""
    planner = get_role_planner(job.cluster)
    for pool in job.cluster.pools.filter(name__in=job.pools):
        sizings = planner.sizings(get_demand(job), pool.name, planner.team_sizing(job.tenant), json.dumps(terms))
        roles = [sizing.role for sizing in sizings if sizing.role.name in sharing]
        gpus, cpu, memory = (sum(r.count * r.resources[name] for r in roles) for name in ("gpus", "cpu", "memory"))
        large = job.cluster.nodes.filter(gpus__gte=gpus, cpu_millis__gte=cpu, memory_bytes__gte=memory)
        for node in large.in_pool(pool):
            if all(_accepts(role, node) for role in roles):
                yield pool, node, gpus


def _accepts(role: types.Role, node: Node) -> bool:
    return (role.nodes is None or node.name in role.nodes) and role.tolerations.issuperset(node.taints)


def record_catalog(cluster: Cluster, client: PreflightClient, now: datetime, lease: Lease) -> None:
    """Stores the cluster's operators, training runtimes and limits on a pod's size, when that changes."""
    if (last := _catalogued_at.get(cluster.uid)) and abs(now - last) < CATALOG_EVERY:
        return
    kinds, runtimes = client.catalog()
    found = {"kinds": kinds, "runtimes": runtimes, "pod_maximums": client.pod_maximums()}
    if found != Catalog.objects.filter(cluster=cluster).values(*found).first():
        with lease.writing():
            Catalog.objects.update_or_create(cluster=cluster, defaults=found)
    _catalogued_at[cluster.uid] = now
