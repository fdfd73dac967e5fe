"""Chooses the flavors of jobs and nodes. A flavor is one kind of slice: a pool that shares its parent's quotas."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from django.db.models import Q
from django.utils import timezone

from scheduling.engine import types
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.types import TEMPLATE_NODE_PREFIX
from scheduling.models import Job, Node
from scheduling.snapshot.flavor_pools import flavor_name, open_flavor, split_flavor
from tenants.hardware import accelerators
from tenants.hardware.accelerators import Card, Profile, get_card
from tenants.models import Grant, Pool, Quota, Tenant

USUAL_REPLICAS = 4  # what a time slice is taken to be while no node has any


def build_slice_nodes(whole: types.Node, row: Node) -> Iterator[types.Node]:
    """Yields a copy of the node for each kind of slice that it offers."""
    for device, count in row.slices.items():
        yield replace(
            whole,
            pool=flavor_name(whole.pool, device),
            capacity=whole.capacity | {"gpus": count},
            external=whole.external | {"gpus": row.external_slices.get(device, 0)},
            split=0,
            zones=(),
        )


def choose_flavors(job: Job, snapshot: Snapshot) -> tuple[str, ...]:
    """Returns the job's flavors in order of preference, and opens an empty one for a slice that no node offers yet."""
    if not job.wants_slices:
        return tuple(job.pools)
    flavors = []
    for pool in job.pools:
        offered = [split_flavor(flavor.name)[1] for flavor in snapshot.flavors_of(pool) if flavor.hosts]
        flavors += [
            open_flavor(snapshot, pool, device) for device in _devices(job, snapshot.pool_states[pool].pool, offered)
        ]
    return tuple(sorted(flavors, key=lambda flavor: flavor in job.pools))  # a slice anywhere before a whole GPU


def open_max_flavors(snapshot: Snapshot, job: Job) -> None:
    """Opens the job's flavors in a snapshot of whole GPUs, as if every GPU were partitioned for it."""
    for pool in job.pools if job.wants_slices else ():
        pool_state = snapshot.pool_states[pool]
        fitting = list_fitting_profiles(job, card := accelerators.get_card(pool_state.pool.model))
        profile = card.profile(job.mig or (fitting[0].name if fitting else "")) if card and not job.shared else None
        if not (profile or job.shared):
            continue
        device, each = (
            (profile.name, profile.max_per_card)
            if profile
            else (accelerators.time_slice(USUAL_REPLICAS), USUAL_REPLICAS)
        )
        nodes = [
            replace(
                host.node,
                pool=flavor_name(pool, device),
                capacity=host.node.capacity | {"gpus": host.total_gpus * each},
                zones=(),
            )
            for host in pool_state.hosts.values()
            if not host.name.startswith(TEMPLATE_NODE_PREFIX)  # a pool grows only for whole GPUs
        ]
        open_flavor(snapshot, pool, device, nodes)


def list_fitting_profiles(job: Job, card: Card | None) -> list[Profile]:
    """Returns the MIG profiles that have the job's memory and that its team may use, the smallest first.

    A profile with media engines goes only to a job that names it.
    """
    return [
        profile
        for profile in (card.profiles if card else ())
        if card and card.memory_bytes(profile) >= (job.gpu_memory_bytes or 0)
        if job.tenant.may_use_profile(profile.name) and not profile.has_media_engines
    ]


def _devices(job: Job, pool: types.Pool, offered: list[str]) -> list[str]:
    if job.mig:
        return [job.mig]
    if job.shared:
        replicas = sorted(filter(None, map(accelerators.time_slice_replicas, offered)))
        return [accelerators.time_slice(count) for count in replicas or [USUAL_REPLICAS]]
    # Rather than wait for a layout that nobody has made, it takes a larger slice, or else a whole GPU.
    fitting = (profile.name for profile in list_fitting_profiles(job, accelerators.get_card(pool.model)))
    return [next((name for name in fitting if name in offered), "")]


def list_mig_profiles(teams: Sequence[Tenant]) -> dict[str, list[str]]:
    """Returns each profile that one of these teams may ask for, with their pools in which a node offers it now."""
    quotas = Quota.objects.filter(tenant__in=teams).values("pool")
    grants = Grant.objects.unexpired(timezone.now()).filter(tenant__in=teams).values("pool")
    pools = Pool.objects.filter(Q(pk__in=quotas) | Q(pk__in=grants))
    sliced = list(Node.objects.exclude(slices={}).values_list("cluster", "model", "labels", "slices"))
    profiles: dict[str, list[str]] = {}
    for pool in pools:
        offered = {
            device
            for cluster_id, model, labels, slices in sliced
            if cluster_id == pool.cluster_id and pool.holds(model, labels)
            for device in slices
        }
        for profile in card.profiles if (card := get_card(pool.model)) else ():
            if any(team.may_use_profile(profile.name) for team in teams):
                profiles.setdefault(profile.name, []).extend([pool.name] * (profile.name in offered))
    return profiles
