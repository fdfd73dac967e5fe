"""Tags that draw nodes and racks. Sizes are SVG attributes, since the CSP forbids inline styles."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from django import template
from django.utils.html import format_html

from scheduling.charts.frame import Markup, as_percent, element
from scheduling.queries.fleet.fleet_map import Domain
from scheduling.queries.fleet.nodes import NodeAllocation, NodeStatus, State
from scheduling.queries.queue.reservations import NodeReservation
from tenants.hardware.accelerators import SHARED, format_device_count, round_gpus
from tenants.templatetags.ui import colour, icon

register = template.Library()

MAX_TEAMS = 8  # in one bar; the rest are drawn as one
LIGHT_FROM, BUSY_FROM = 0.05, 0.5
USES = {"use-busy": "Busy", "use-light": "Lightly used", "use-idle": "Idle", "use-unknown": "Not measured"}
# Each has its own icon, so that no state rests on colour.
STATE_BADGES = {
    State.DOWN: ("bad", "cross"),
    State.FAULTY: ("bad", "alert"),
    State.QUARANTINED: ("bad", "lock"),
    State.DRAINING: ("warn", "sign-out"),
    State.DRAINED: ("warn", "pause"),
    State.MAINTENANCE: ("warn", "wrench"),
    State.RECUT: ("info", "slices"),
    State.CORDONED: ("warn", "barred"),
    State.UNPOOLED: ("quiet", "less"),
    State.OPEN: ("good", "check"),
}


class Piece(NamedTuple):
    """One segment of a bar of GPUs."""

    classes: str
    title: str
    gpus: float
    cells: int = 1


@register.simple_tag
def node_state(state: State, count: int | None = None) -> str:
    tone, shape = STATE_BADGES[state]
    label = state.label if count is None else f"{state.label}: {count:,}"
    return format_html('<span class="badge {}">{}{}</span>', tone, icon(shape), label)


@register.simple_tag
def node_mark(node_status: NodeStatus, domain: Domain) -> str:
    """Returns an icon for the most important fact about a node: closed, reserved or due for maintenance."""
    place: NodeReservation | None = domain.reservations.get(node_status.node.name)
    if not node_status.is_open:
        tone, shape, words = *STATE_BADGES[node_status.state], node_status.state.label
    elif place:
        tone, shape, words = "info", "flag", f"Kept for {place.job.name}"
    elif node_status.windows:
        tone, shape, words = "quiet", "clock", "Maintenance to come"
    else:
        return ""
    return format_html(
        '<span class="mark {0}" role="img" title="{1}" aria-label="{1}">{2}</span>', tone, words, icon(shape)
    )


@register.simple_tag
def node_gpus(node_status: NodeStatus, by_use: bool = False) -> Markup:
    """Draws a cell for each GPU and MIG slice of a node. Which card a pod has is not known, only how many."""
    return _bar(list(_pieces(node_status, by_use)), node_status.node.cards)


def _pieces(node_status: NodeStatus, by_use: bool) -> Iterator[Piece]:
    def piece(classes: str, who: str, device: str, count: int) -> Piece:
        cells = 1 if device.startswith(SHARED) else count  # there can be hundreds of time slices
        return Piece(classes, f"{who}: {format_device_count(count, device)}", node_status.to_gpus(device, count), cells)

    for device, spare in node_status.unallocated.items():
        for held in (held for held in node_status.allocations if held.device == device):
            use = "not measured" if held.busy is None else f"{held.busy:.0%} busy"
            who = f"{held.job_name} of {held.tenant}, {'stopping' if held.is_stopping else use}"
            yield piece(_use(held) if by_use else colour(held.tenant), who, device, held.devices)
        yield piece("outside", "Pods from outside", device, node_status.external.get(device, 0))
        yield piece(*(("free", "Free") if node_status.is_open else ("closed", "Unavailable")), device, spare)


@register.simple_tag
def domain_gpus(domain: Domain, by_use: bool = False) -> Markup:
    """Draws a rack's or a block's GPUs as one bar, by team or by utilisation."""
    if by_use:
        uses: Counter[str] = Counter()
        for held in (held for node_status in domain.nodes for held in node_status.allocations):
            uses[_use(held)] += held.gpus  # type: ignore[assignment]
        parts = [(use, words, float(uses[use])) for use, words in USES.items()]
    else:
        parts = [(colour(team), team.name, gpus) for team, gpus in domain.by_tenant[:MAX_TEAMS]]
        parts.append(("outside", "Other teams", sum(gpus for _, gpus in domain.by_tenant[MAX_TEAMS:])))
    parts += [
        ("free", "Free", domain.free),
        ("closed", "Unavailable", round_gpus(domain.gpus - domain.used - domain.free)),
    ]
    return _bar(
        [Piece(classes, f"{who}: {round_gpus(gpus):,} GPUs", gpus) for classes, who, gpus in parts], domain.gpus
    )


def _use(allocation: NodeAllocation) -> str:
    if allocation.busy is None:
        return "use-unknown"
    return "use-busy" if allocation.busy >= BUSY_FROM else "use-light" if allocation.busy >= LIGHT_FROM else "use-idle"


def _bar(pieces: Iterable[Piece], whole: float) -> Markup:
    pieces = [piece for piece in pieces if piece.gpus > 0]
    scale, start, groups = max(whole, sum(piece.gpus for piece in pieces), 1), 0.0, []
    for piece in pieces:
        width = piece.gpus / piece.cells / scale
        cells = [
            element("rect", x=as_percent(start + cell * width), width=as_percent(width), height="100%")
            for cell in range(piece.cells)
        ]
        groups.append(element("g", element("title", piece.title), *cells, class_=piece.classes))
        start += piece.gpus / scale
    label = ". ".join(piece.title for piece in pieces) or "No GPUs"
    return element("svg", *groups, class_="gpus", role="img", aria_label=label)
