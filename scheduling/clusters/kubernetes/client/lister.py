"""What a launch needs to know of its own objects: from the API server, or at no cost from the mirrors."""

import time
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from scheduling.clusters.kubernetes.client.api import JOBS, NAMESPACES, PODS, RESOURCE_QUOTAS, SERVICES, WORKLOADS, Api
from scheduling.clusters.kubernetes.client.objects import belongs_to, get_label, get_owners, get_uid, run_selector
from scheduling.clusters.kubernetes.observe.view import ClusterView
from scheduling.clusters.kubernetes.tenancy.managed_objects import get_address
from scheduling.manifests.names import OWNER, RUN, Manifest
from scheduling.manifests.tenancy.kueue import JOB_UID_LABEL

RECHECK_S = 3


class Sightings:
    """Each costs a request."""

    def __init__(self, api: Api) -> None:
        self.api = api

    def owner_of(self, namespace: str) -> str | None:
        """None if there is no such namespace."""
        found = self.api.get(NAMESPACES, namespace)
        return None if found is None else get_label(found, OWNER)

    def job(self, namespace: str, name: str) -> Manifest | None:
        return self.api.get(JOBS, name, namespace)

    def workers(self, job: Manifest) -> Sequence[Manifest]:
        run = run_selector(get_label(job, OWNER), get_label(job, RUN))
        pods = self.api.list(PODS, job["metadata"]["namespace"], labels=run)
        return [pod for pod in pods if belongs_to(pod, job)]

    def kueue_workload(self, job: Manifest) -> Manifest | None:
        candidates = self.api.list(WORKLOADS, job["metadata"]["namespace"], labels=f"{JOB_UID_LABEL}={get_uid(job)}")
        return next((found for found in candidates if belongs_to(found, job)), None)

    def known_service(self, job: Manifest) -> Manifest | None:
        """Only if that takes no request, since creating it finds out too."""
        return None

    def is_due(self, subject: str) -> bool:
        """Whether to spend a request on something that is checked every few seconds at most."""
        return True

    def quotas(self, namespace: str) -> Sequence[Manifest]:
        return list(self.api.list(RESOURCE_QUOTAS, namespace))


class MirroredSightings(Sightings):
    """A moment old at most. What a launch does on their word is safe to repeat, or fails if the object has changed."""

    def __init__(self, api: Api, owner: str, view: ClusterView, quotas: Sequence[Manifest], earlier: Sightings) -> None:
        super().__init__(api)
        self._owner, self._view, self._quotas, since = owner, view, quotas, time.monotonic() - RECHECK_S
        checked = earlier._checked_at if isinstance(earlier, MirroredSightings) else {}
        self._checked_at: dict[str, float] = {subject: at for subject, at in checked.items() if at > since}

    def owner_of(self, namespace: str) -> str | None:
        return self._owner if namespace in self._view.guarded else super().owner_of(namespace)

    def job(self, namespace: str, name: str) -> Manifest | None:
        return self._jobs.get((namespace, name))

    def workers(self, job: Manifest) -> Sequence[Manifest]:
        return [found for found in self._owned[get_uid(job)] if found["kind"] == PODS.name]

    def kueue_workload(self, job: Manifest) -> Manifest | None:
        return next((found for found in self._owned[get_uid(job)] if found["kind"] == WORKLOADS.name), None)

    def known_service(self, job: Manifest) -> Manifest | None:
        return next((found for found in self._owned[get_uid(job)] if found["kind"] == SERVICES.name), None)

    def is_due(self, subject: str) -> bool:
        is_due = subject not in self._checked_at
        self._checked_at.setdefault(subject, time.monotonic())
        return is_due

    def quotas(self, namespace: str) -> Sequence[Manifest]:
        return [quota for quota in self._quotas if quota["metadata"]["namespace"] == namespace]

    @cached_property
    def _jobs(self) -> dict[tuple[str, str], Manifest]:
        return {get_address(job): job for job in self._view.jobs}

    @cached_property
    def _owned(self) -> dict[str, list[Manifest]]:
        owned = defaultdict(list)
        for found in (*self._view.pods, *self._view.workloads, *self._view.services):
            for owner in get_owners(found):
                owned[owner["uid"]].append(found)
        return owned
