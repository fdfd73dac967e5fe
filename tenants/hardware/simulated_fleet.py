"""Generates the names and labels of the nodes that a simulated cluster declares in its `fleet`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tenants.formats.labels import HOSTNAME

USUAL_LABELS = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}


class DeclaredNode(NamedTuple):
    name: str
    model: str  # "" if it has no GPUs
    labels: dict[str, str]
    group: Mapping[str, Any]


def declared_nodes(
    fleet: Iterable[Mapping[str, Any]], topology_labels: Sequence[str], model_label: str
) -> Iterator[DeclaredNode]:
    """Yields each group's nodes in turn. Each group starts a new block."""
    nodes = racks = blocks = 0
    for group in fleet:
        model = group.get("model", "")
        common = {**group.get("labels", {}), **({model_label: model} if model else {})}
        for index in range(group["nodes"]):
            nodes += 1
            racks += index % group["nodes_per_rack"] == 0
            blocks += index % (group["nodes_per_rack"] * group["racks_per_block"]) == 0
            name, place = f"node-{nodes:03}", (f"block-{blocks:02}", f"rack-{racks:02}")
            yield DeclaredNode(name, model, node_labels(name, place, topology_labels, common), group)


def node_labels(
    name: str, place: tuple[str, str], topology_labels: Sequence[str], given: Mapping[str, str]
) -> dict[str, str]:
    """Returns the labels of a simulated node in this block and rack. Those that are `given` win.

    Racks are the nearest level of the topology and blocks the next. All nodes share any wider one.
    """
    domains = (*["site"] * len(topology_labels), *place)[len(place) :]
    return {**USUAL_LABELS, **dict(zip(topology_labels, domains, strict=True)), **given, HOSTNAME: name}
