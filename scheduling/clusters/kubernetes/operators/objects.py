"""Reads and deletes the operators' objects that belong to attempts."""

import time
from collections.abc import Iterable
from contextlib import suppress

from scheduling.clusters.base import ClusterUnavailable
from scheduling.clusters.kubernetes.client.api import Api
from scheduling.clusters.kubernetes.client.connection import NotAllowed, NotFound
from scheduling.clusters.kubernetes.client.informer import Informer
from scheduling.clusters.kubernetes.client.kinds import OPERATOR_OBJECTS
from scheduling.clusters.kubernetes.client.objects import (
    belongs_to,
    get_annotation,
    get_condition,
    get_label,
    get_owners,
    get_uid,
)
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.manifests.names import OBJECT, OWNER, RUN
from scheduling.manifests.workload.operator_objects import parse_object_reference
from scheduling.pods import Manifest
from scheduling.pods.kinds import JobKind

FIRST_LIST_S = 1

# By the uid of the attempt's Job: its object, or None if it has none. A Job is left out while that is unknown.
Objects = dict[str, Manifest | None]


class OperatorObjects:
    """Finds each attempt's operator object.

    It watches a kind only once an attempt uses it, since a cluster need not serve any.
    """

    def __init__(self, api: Api, config: KubernetesConfig) -> None:
        self._api, self._config = api, config
        self._informers: dict[JobKind, Informer] = {}
        # The runs that have lost a pod to an eviction. It is recorded from pod events, since the pod is soon gone.
        self.evicted: set[str] = set()

    def on_pod(self, pod: Manifest) -> None:
        if (
            get_annotation(pod, OBJECT)
            and get_condition(pod, "DisruptionTarget")
            and get_label(pod, OWNER) == self._config.owner
        ):
            self.evicted.add(get_label(pod, RUN))

    def read(self, jobs: Iterable[Manifest]) -> Objects:
        """Returns the objects of all of Fairway's Jobs, from informers if the config says to watch."""
        operated = [(job, found[0]) for job in jobs if (found := parse_object_reference(get_annotation(job, OBJECT)))]
        self.evicted.difference_update(self.evicted.copy() - {get_label(job, RUN) for job, _ in operated})
        if not self._config.watch:
            return self.read_live(job for job, _ in operated)
        by_kind = {}
        for kind in {kind for _, kind in operated}:
            with suppress(ClusterUnavailable):  # an error with one operator's kind must not fail the whole observation
                by_kind[kind] = {owner["uid"]: obj for obj in self._list_cached(kind) for owner in get_owners(obj)}
        return {get_uid(job): by_kind[kind].get(get_uid(job)) for job, kind in operated if kind in by_kind}

    def read_live(self, jobs: Iterable[Manifest]) -> Objects:
        """Returns the objects of these Jobs, straight from the API server."""
        objects: Objects = {}
        for job in jobs:
            if found := parse_object_reference(get_annotation(job, OBJECT)):
                with suppress(NotAllowed):
                    obj = self._api.get(OPERATOR_OBJECTS[found[0]], found[1], job["metadata"]["namespace"])
                    objects[get_uid(job)] = obj if obj and belongs_to(obj, job) else None
        return objects

    def close(self) -> None:
        for informer in self._informers.values():
            informer.close()

    def _list_cached(self, kind: JobKind) -> list[Manifest]:
        if kind not in self._informers:
            self._informers[kind] = Informer(self._api, OPERATOR_OBJECTS[kind], f"{OWNER}={self._config.owner}")
        if (informer := self._informers[kind]).start():
            informer.wait_for_first_try(time.monotonic() + FIRST_LIST_S)
        return informer.items()


def delete_objects(api: Api, pods: Iterable[Manifest], namespace: str, run_labels: str) -> None:
    """Deletes the operator's object that made these pods, so that it replaces none while they stop.

    The garbage collector would too, but later, and not if the attempt's Job was deleted without its dependents.
    """
    for kind in {found[0] for pod in pods if (found := parse_object_reference(get_annotation(pod, OBJECT)))}:
        with suppress(NotFound, NotAllowed):  # its pods are stopped all the same
            api.delete_all(OPERATOR_OBJECTS[kind], namespace, labels=run_labels)
