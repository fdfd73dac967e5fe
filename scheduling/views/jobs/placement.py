"""Builds the diagram of an attempt's placement: its racks, with every node in them."""

from collections import defaultdict
from dataclasses import dataclass

from django.db.models import Q

from scheduling.models import Attempt, Job
from tenants.hardware.accelerators import WHOLE

MAX_RACKS, MAX_NODES, MAX_CELLS = 8, 24, 16  # drawn; nodes are per rack, and cells per node


@dataclass(frozen=True)
class NodeDiagram:
    """One node of the diagram."""

    name: str
    cells: list[bool]  # one for each GPU, true for as many as the job has; which GPUs those are is not known
    ranks: str
    holds: int
    is_down: bool


@dataclass(frozen=True)
class PlacementDiagram:
    racks: list[tuple[str, list[NodeDiagram]]]
    undrawn: int  # how many of the job's nodes were left out


def draw_placement(job: Job, attempt: Attempt) -> PlacementDiagram:
    """Returns the diagram of the racks that an attempt runs in, cut to a size that fits the page."""
    ranks = defaultdict(list)
    for rank, name in enumerate(attempt.nodes):
        ranks[name].append(rank)
    held, nodes = attempt.devices_by_node, job.cluster.nodes.order_by("name")
    nodes = nodes.filter(Q(name__in=ranks) | Q(model=attempt.pool.model) if attempt.gpus else Q(name__in=ranks))
    domains = dict(nodes.filter(name__in=ranks).values_list("name", "domains"))
    paths = list(dict.fromkeys(tuple(domains[name]) for name in ranks if name in domains))[:MAX_RACKS]
    racks: dict[tuple[str, ...], list[NodeDiagram]] = {path: [] for path in paths}
    for name, path, whole, split, down in nodes.values_list("name", "domains", "gpus", "split_cards", "down_since"):
        if tuple(path) in racks and (name in ranks or any(path)):
            filled = held[name] * attempt.device_units / WHOLE
            cells = [index < filled for index in range(min(whole + split, MAX_CELLS))]
            racks[tuple(path)].append(
                NodeDiagram(name, cells, describe_ranks(job, ranks.get(name, [])), held[name], bool(down))
            )
    drawn = [(" › ".join(filter(None, path)), _at_most(diagrams)) for path, diagrams in racks.items()]
    return PlacementDiagram(drawn, len(ranks) - sum(bool(node.ranks) for _, diagrams in drawn for node in diagrams))


def _at_most(diagrams: list[NodeDiagram]) -> list[NodeDiagram]:
    return diagrams if len(diagrams) <= MAX_NODES else [node for node in diagrams if node.ranks][:MAX_NODES]


def describe_ranks(job: Job, ranks: list[int]) -> str:
    """Names some workers briefly: `ranks 0–3` in a job of one role, and `trainer 2, rollout 0–7` in one of several."""
    if len(job.role_counts) <= 1:
        return _span(ranks, "ranks " if len(ranks) > 1 else "rank ", "workers") if ranks else ""
    parts, first = [], 0
    for role in job.role_sizes:
        if indexes := [rank - first for rank in ranks if first <= rank < first + role.workers]:
            parts.append(_span(indexes, f"{role.name} ", f"of {role.name}"))
        first += role.workers
    return ", ".join(parts)


def _span(numbers: list[int], prefix: str, noun: str) -> str:
    if numbers[-1] - numbers[0] >= len(numbers):
        return f"{len(numbers)} {noun}"
    return f"{prefix}{numbers[0]}–{numbers[-1]}" if len(numbers) > 1 else f"{prefix}{numbers[0]}"
