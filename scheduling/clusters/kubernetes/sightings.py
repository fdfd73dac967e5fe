"""What a launch needs to know of its own objects: from the API server, or at no cost from the mirrors."""

import time
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cached_property
from math import inf
from operator import attrgetter

from scheduling.clusters.kubernetes.api import JOBS, NAMESPACES, PODS, SERVICES, WORKLOADS, Api
from scheduling.clusters.kubernetes.holdings import address
from scheduling.clusters.kubernetes.objects import belongs_to, label, owners, run_selector, uid
from scheduling.clusters.kubernetes.view import View
from scheduling.manifests.desired import Workload
from scheduling.manifests.kueue import JOB_UID_LABEL
from scheduling.manifests.names import OWNER, RUN, Manifest

TRY_PODS_EVERY_S = 3

_usual_grounds = attrgetter(
    *("image", "tier", "gpus", "device", "cpu_millis", "memory_bytes", "scratch_bytes"),
    *("volumes", "secrets", "pull_secrets", "ports", "tolerations"),
)


class Sightings:
    """Each costs a request."""

    def __init__(self, api: Api) -> None:
        self.api = api

    def owner_of(self, namespace: str) -> str | None:
        """None if there is no such namespace."""
        found = self.api.get(NAMESPACES, namespace)
        return None if found is None else label(found, OWNER)

    def job(self, namespace: str, name: str) -> Manifest | None:
        return self.api.get(JOBS, name, namespace)

    def workers(self, job: Manifest) -> Sequence[Manifest]:
        run = run_selector(label(job, OWNER), label(job, RUN))
        pods = self.api.list(PODS, job["metadata"]["namespace"], labels=run)
        return [pod for pod in pods if belongs_to(pod, job)]

    def kueue_workload(self, job: Manifest) -> Manifest | None:
        candidates = self.api.list(WORKLOADS, job["metadata"]["namespace"], labels=f"{JOB_UID_LABEL}={uid(job)}")
        return next((found for found in candidates if belongs_to(found, job)), None)

    def known_service(self, job: Manifest) -> Manifest | None:
        """Only if that takes no request, since creating it finds out too."""
        return None

    def claim_trial(self, key: str) -> bool:
        """Whether to ask now, with a dry run, if this run's pods would be refused."""
        return True

    def has_let_in(self, workload: Workload) -> bool:
        """Whether a pod much like its own has just passed a dry run."""
        return False

    def note_let_in(self, workload: Workload) -> None:
        pass


class MirroredSightings(Sightings):
    """A moment old at most. Whatever a launch does on their word it can safely do twice."""

    def __init__(self, api: Api, owner: str, view: View, earlier: Sightings) -> None:
        super().__init__(api)
        self._owner, self._view, since = owner, view, time.monotonic() - TRY_PODS_EVERY_S
        tried, let_in = (earlier._tried_at, earlier._let_in_at) if isinstance(earlier, MirroredSightings) else ({}, {})
        self._tried_at: dict[str, float] = {key: at for key, at in tried.items() if at > since}
        self._let_in_at: dict[Hashable, float] = {like: at for like, at in let_in.items() if at > since}

    def owner_of(self, namespace: str) -> str | None:
        return self._owner if namespace in self._view.guarded else super().owner_of(namespace)

    def job(self, namespace: str, name: str) -> Manifest | None:
        return self._jobs.get((namespace, name))

    def workers(self, job: Manifest) -> Sequence[Manifest]:
        return [found for found in self._owned[uid(job)] if found["kind"] == PODS.name]

    def kueue_workload(self, job: Manifest) -> Manifest | None:
        return next((found for found in self._owned[uid(job)] if found["kind"] == WORKLOADS.name), None)

    def known_service(self, job: Manifest) -> Manifest | None:
        return next((found for found in self._owned[uid(job)] if found["kind"] == SERVICES.name), None)

    def claim_trial(self, key: str) -> bool:
        is_due = key not in self._tried_at
        self._tried_at.setdefault(key, time.monotonic())
        return is_due

    def has_let_in(self, workload: Workload) -> bool:
        return time.monotonic() - self._let_in_at.get(_likeness(workload), -inf) < TRY_PODS_EVERY_S

    def note_let_in(self, workload: Workload) -> None:
        self._let_in_at[_likeness(workload)] = time.monotonic()

    @cached_property
    def _jobs(self) -> dict[tuple[str, str], Manifest]:
        return {address(job): job for job in self._view.jobs}

    @cached_property
    def _owned(self) -> dict[str, list[Manifest]]:
        owned = defaultdict(list)
        for found in (*self._view.pods, *self._view.workloads, *self._view.services):
            for owner in owners(found):
                owned[owner["uid"]].append(found)
        return owned


def _likeness(workload: Workload) -> Hashable:
    """What a cluster's rules mostly go by. A pod that is refused for anything else is found out once its Job exists."""
    return workload.ref.namespace, _usual_grounds(workload)
