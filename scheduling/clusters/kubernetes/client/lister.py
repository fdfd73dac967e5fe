"""Listers: one interface for reading a cluster's objects, either live or from memory."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from scheduling.clusters.kubernetes.client.api import Api
from scheduling.clusters.kubernetes.client.connection import NotFound, Refused
from scheduling.clusters.kubernetes.client.kinds import WORKLOADS, Kind, get_kind
from scheduling.clusters.kubernetes.client.objects import (
    Address,
    belongs_to,
    get_address,
    get_label,
    get_owners,
    get_uid,
    run_selector,
)
from scheduling.manifests.names import OWNER, RUN
from scheduling.manifests.tenancy.kueue import JOB_UID_LABEL
from scheduling.pods import Manifest


class Lister(Protocol):
    """Reads objects without the caller knowing whether that costs a request. Callers must not change them."""

    def get(self, kind: Kind, name: str, namespace: str = "") -> Manifest | None: ...

    def list(self, kind: Kind, namespace: str = "") -> Sequence[Manifest]:
        """Returns the objects of a kind in one namespace or, by default, in all."""

    def list_owned(self, kind: Kind, job: Manifest) -> Sequence[Manifest]:
        """Returns the objects of a kind that an attempt's Job owns."""


class LiveLister:
    """A lister that asks the API server on every call."""

    def __init__(self, api: Api) -> None:
        self._api = api

    def get(self, kind: Kind, name: str, namespace: str = "") -> Manifest | None:
        return self._api.get(kind, name, namespace)

    def list(self, kind: Kind, namespace: str = "") -> Sequence[Manifest]:
        return list(self._api.list(kind, namespace))

    def list_owned(self, kind: Kind, job: Manifest) -> Sequence[Manifest]:
        # The API server cannot select by owner, so labels narrow the list. Kueue puts its own on a Workload.
        run = run_selector(get_label(job, OWNER), get_label(job, RUN))
        labels = f"{JOB_UID_LABEL}={get_uid(job)}" if kind == WORKLOADS else run
        return [
            obj for obj in self._api.list(kind, job["metadata"]["namespace"], labels=labels) if belongs_to(obj, job)
        ]


class CachedLister:
    """A lister that loads each kind once, on first use, and then answers from memory.

    `load` may read from the API server or from informers. A caller that writes to the cluster keeps the lister
    current with `store`, `remove` and `invalidate`.
    """

    def __init__(self, load: Callable[[Kind], Iterable[Manifest]]) -> None:
        self._load = load
        self._by_address: dict[Kind, dict[Address, Manifest]] = {}
        self._by_owner: dict[Kind, Mapping[str, Sequence[Manifest]]] = {}

    def get(self, kind: Kind, name: str, namespace: str = "") -> Manifest | None:
        return self._index(kind).get((namespace, name))

    def list(self, kind: Kind, namespace: str = "") -> Sequence[Manifest]:
        return [obj for (its_namespace, _), obj in self._index(kind).items() if namespace in ("", its_namespace)]

    def list_owned(self, kind: Kind, job: Manifest) -> Sequence[Manifest]:
        if kind not in self._by_owner:
            self._by_owner[kind] = _group_by_owner(self._index(kind).values())
        return self._by_owner[kind].get(get_uid(job), ())

    def store(self, kind: Kind, address: Address, obj: Manifest) -> None:
        """Adds an object that the caller has written, or replaces its older version."""
        self._index(kind)[address] = obj
        self._by_owner.pop(kind, None)

    def remove(self, obj: Manifest) -> None:
        del self._index(get_kind(obj))[get_address(obj)]
        self._by_owner.pop(get_kind(obj), None)

    def invalidate(self, kind: Kind) -> None:
        """Drops a kind, so that it is loaded again on its next use."""
        self._by_address.pop(kind, None)
        self._by_owner.pop(kind, None)

    def _index(self, kind: Kind) -> dict[Address, Manifest]:
        if kind not in self._by_address:
            self._by_address[kind] = {get_address(obj): obj for obj in self._load(kind)}
        return self._by_address[kind]


def cache_api_lists(api: Api) -> CachedLister:
    """Returns a lister that asks the API server once for each kind, and raises Refused if a kind is not installed."""

    def load(kind: Kind) -> Iterator[Manifest]:
        try:
            yield from api.list(kind)
        except NotFound:
            product = next((name for name in ("Kueue", "Volcano") if name.lower() in kind.api_version), "it")
            raise Refused(f"The cluster has no {kind.name} in {kind.api_version}. Is {product} installed?") from None

    return CachedLister(load)


def _group_by_owner(objects: Iterable[Manifest]) -> Mapping[str, Sequence[Manifest]]:
    owned = defaultdict(list)
    for obj in objects:
        for owner in get_owners(obj):
            owned[owner["uid"]].append(obj)
    return owned
