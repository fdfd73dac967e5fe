"""Amounts of resources by name, such as a worker's requests or a node's capacity."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

GIB = 2**30
HOST_PORT = "host port "  # begins the name of a resource of which every node has one, such as "host port 22/TCP"
STANDARD = ("gpus", "cpu", "memory", "pods")

Amounts = tuple[tuple[str, int], ...]


@dataclass(frozen=True, slots=True, init=False, repr=False)
class Resources(Mapping[str, int]):
    """An immutable map of resource amounts, in which a missing name counts as 0.

    The names are "gpus", "cpu" (thousandths of a core), "memory" (bytes), "pods", and any other as Kubernetes has it.
    """

    gpus: int
    cpu: int
    memory: int
    pods: int
    extra: Amounts  # all the others, in order of name

    def __init__(self, amounts: Mapping[str, int] | Iterable[tuple[str, int]] = (), /, **named: int) -> None:
        rest = dict(amounts, **named) if amounts else named
        for name in STANDARD:
            object.__setattr__(self, name, rest.pop(name, 0))
        object.__setattr__(self, "extra", tuple(sorted(item for item in rest.items() if item[1])) if rest else ())

    def __getitem__(self, name: str) -> int:
        return int(getattr(self, name)) if name in STANDARD else dict(self.extra).get(name, 0)

    def __iter__(self) -> Iterator[str]:
        yield from (name for name in STANDARD if getattr(self, name))
        yield from (name for name, _ in self.extra)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self[name] != 0

    def __or__(self, amounts: Mapping[str, int]) -> "Resources":
        """Returns a copy in which these amounts replace those of the same names."""
        return Resources({**self, **amounts})

    def __repr__(self) -> str:
        return f"Resources({dict(self)})"


NOTHING = Resources()


def on_every_node(resource: str) -> int:
    """Returns how much every node has of a resource that capacities do not list: 1 of a host port, else 0."""
    return int(resource.startswith(HOST_PORT))


def offered(capacity: Resources, resource: str) -> int:
    """Returns how much a node with this capacity has of a resource."""
    return capacity[resource] or on_every_node(resource)


def rounded_down(amount: float) -> int:
    """Rounds an amount down to its four leading bits, so that nearly equal amounts fall into one bucket."""
    whole = int(amount)
    dropped = whole.bit_length() - 4
    return whole >> dropped << dropped if dropped > 0 else whole
