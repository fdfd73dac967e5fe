"""Groups nodes by MIG layout, and describes a card's slices for drawing."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from scheduling.models import Node
from tenants.hardware.accelerators import Card, get_card
from tenants.hardware.mig_layouts import Layout, Mix, describe_devices, describe_mix, legal_mixes


@dataclass(frozen=True)
class SliceCell:
    """Adjacent memory slices of a card that belong to one MIG instance. The profile is empty if they are unused."""

    profile: str
    width: int
    compute: int = 0


@dataclass(frozen=True)
class Drawing:
    """The picture of `count` cards that have the same layout. A whole or time-sliced card has no cells."""

    text: str
    cells: tuple[SliceCell, ...] = ()
    count: int = 1
    is_shared: bool = False


@dataclass(frozen=True)
class NodeGroup:
    """A cluster's nodes that have the same GPU model and layout."""

    nodes: list[Node]
    drawings: list[Drawing]  # none if the layout is unknown

    @property
    def first(self) -> Node:
        return self.nodes[0]

    @property
    def offer(self) -> str:
        return describe_devices({"": self.first.gpus, **self.first.slices})


def draw_card(card: Card | None, mix: Mix, count: int = 1) -> Drawing:
    """Returns one valid placement of the mix's instances on the card. The driver may choose another."""
    if card is None or mix not in legal_mixes(card):
        return Drawing(describe_mix(mix), count=count)
    cells, end = [], 0
    for profile, start in legal_mixes(card)[mix]:
        cells += [
            *[SliceCell("", 1)] * (start - end),
            SliceCell(profile.name, profile.memory_slices, profile.compute_slices),
        ]
        end = start + profile.memory_slices
    return Drawing(describe_mix(mix), (*cells, *[SliceCell("", 1)] * (card.memory_slices - end)), count)


def draw_layout(model: str, layout: Layout | None) -> list[Drawing]:
    """Returns one drawing for each distinct mix in the layout."""
    if layout and layout.replicas:
        return [Drawing(f"{layout.replicas} time slices", count=layout.cards, is_shared=True)]
    return [draw_card(get_card(model), mix, count) for mix, count in Counter(layout.mixes if layout else ()).items()]


def group_nodes_by_layout(nodes: Iterable[Node]) -> list[NodeGroup]:
    alike = defaultdict(list)
    for node in nodes:
        layout = repr((sorted(node.slices.items()), node.given_layout if node.slices else None))
        alike[node.cluster_id, node.model, node.cards, -node.gpus, node.recut, layout].append(node)
    return [NodeGroup(group, draw_layout(group[0].model, group[0].layout)) for _, group in sorted(alike.items())]
