"""The rule for which pool a node belongs to, which stored pools and the backends' copies of them share."""

from collections.abc import Iterable, Mapping
from typing import Protocol, TypeVar

Labels = Mapping[str, str]


class SelectsNodes(Protocol):
    @property
    def model(self) -> str: ...

    @property
    def selector(self) -> Labels: ...


AnyPool = TypeVar("AnyPool", bound=SelectsNodes)


def holds(pool: SelectsNodes, model: str, labels: Labels) -> bool:
    """Whether a node with this GPU model and these labels belongs to the pool."""
    return model == pool.model and pool.selector.items() <= labels.items()


def pool_of(pools: Iterable[AnyPool], model: str, labels: Labels) -> AnyPool | None:
    """Returns the one of a cluster's pools that holds such a node, if any does."""
    return next((pool for pool in pools if holds(pool, model, labels)), None)


def can_overlap(first: Labels, second: Labels) -> bool:
    """Whether one node could match both selectors. It cannot only if they want different values of some label."""
    return all(second.get(key, value) == value for key, value in first.items())


def format_selector(selector: Labels) -> str:
    """Writes a selector as kubectl takes it."""
    return ",".join(f"{key}={value}" for key, value in sorted(selector.items()))


def describe_node_set(model: str, selector: Labels) -> str:
    """Names the nodes that a pool with this model and selector holds."""
    return f"{model} with {format_selector(selector)}" if selector else model
