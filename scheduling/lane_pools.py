"""Naming and opening lanes. No Django, so that the recommender and replays can too."""

from collections.abc import Iterable
from dataclasses import replace

from scheduling.engine import types
from scheduling.engine.snapshot import Snapshot
from tenants import devices
from tenants.devices import WHOLE


def lane_name(pool: str, device: str) -> str:
    return f"{pool}/{device}" if device else pool


def split_lane(lane: str) -> tuple[str, str]:
    """The pool and the device."""
    pool, _, device = lane.partition("/")
    return pool, device


def lane_of(pool: types.Pool, device: str) -> types.Pool:
    cost = devices.units_of(pool.model, device) / WHOLE
    return replace(
        pool,
        name=lane_name(pool.name, device),
        part_of=pool.name,
        cost=cost,
        noun=devices.noun_for(device),
        one_tenant_a_node=pool.one_tenant_a_node and devices.replicas_of(device) is not None,
    )


def open_lane(snapshot: Snapshot, pool: str, device: str, nodes: Iterable[types.Node] = ()) -> str:
    if (name := lane_name(pool, device)) not in snapshot.fleets:
        snapshot.open_lane(lane_of(snapshot.fleets[pool].pool, device), nodes)
    return name
