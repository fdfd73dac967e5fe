"""Where an attempt's workers sit: its racks, with every node in them."""

from collections import defaultdict
from dataclasses import dataclass

from scheduling.models import Attempt, Job

MOST_RACKS, MOST_NODES, MOST_CELLS = 8, 24, 16  # drawn; nodes are per rack, and cells per node


@dataclass(frozen=True)
class NodeSeat:
    name: str
    cells: list[bool]  # one a GPU: whether the job has it. Which ones it has is not known, only how many.
    ranks: str
    holds: int
    is_down: bool


@dataclass(frozen=True)
class Seating:
    racks: list[tuple[str, list[NodeSeat]]]
    undrawn: int  # of the job's own nodes


def seating(job: Job, attempt: Attempt) -> Seating:
    ranks = defaultdict(list)
    for rank, name in enumerate(attempt.nodes):
        ranks[name].append(rank)
    nodes = job.cluster.nodes.filter(model=attempt.pool.model).order_by("name")
    domains = dict(nodes.filter(name__in=ranks).values_list("name", "domains"))
    paths = list(dict.fromkeys(tuple(domains[name]) for name in ranks if name in domains))[:MOST_RACKS]
    racks: dict[tuple[str, ...], list[NodeSeat]] = {path: [] for path in paths}
    for name, path, whole, split, down in nodes.values_list("name", "domains", "gpus", "split_cards", "down_since"):
        if tuple(path) in racks and (name in ranks or any(path)):
            own = ranks.get(name, [])
            holds = len(own) * attempt.gpus // len(attempt.nodes)
            filled = holds * attempt.charged_gpus / attempt.gpus
            cells = [index < filled for index in range(min(whole + split, MOST_CELLS))]
            racks[tuple(path)].append(NodeSeat(name, cells, _span(own), holds, bool(down)))
    drawn = [(" › ".join(filter(None, path)), _at_most(seats)) for path, seats in racks.items()]
    return Seating(drawn, len(ranks) - sum(bool(seat.ranks) for _, seats in drawn for seat in seats))


def _at_most(seats: list[NodeSeat]) -> list[NodeSeat]:
    return seats if len(seats) <= MOST_NODES else [seat for seat in seats if seat.ranks][:MOST_NODES]


def _span(ranks: list[int]) -> str:
    if len(ranks) <= 1:
        return "".join(f"rank {rank}" for rank in ranks)
    return f"ranks {ranks[0]}–{ranks[-1]}" if ranks[-1] - ranks[0] < len(ranks) else f"{len(ranks)} workers"
