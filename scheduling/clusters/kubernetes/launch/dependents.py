"""Creates the objects that go with a run's Job, so that they are collected even if the Job is deleted without them.

Of those objects, Fairway may list and delete only the Service. So each of the others has a second owner: the Service
or, where there is none, the first pod.
"""

from collections.abc import Iterable
from contextlib import suppress

from scheduling.clusters.kubernetes.client.api import STRATEGIC_MERGE, Api
from scheduling.clusters.kubernetes.client.connection import Conflict
from scheduling.clusters.kubernetes.client.kinds import CONFIG_MAPS, SERVICES
from scheduling.clusters.kubernetes.client.objects import (
    belongs_to,
    get_address,
    get_label,
    get_owners,
    get_uid,
    run_selector,
)
from scheduling.manifests.names import OWNER, RUN, run_name
from scheduling.manifests.workload.checkpoints import HELPER_MAP, helper_map
from scheduling.pods import Manifest


def create_dependents(
    api: Api, service: Manifest | None, others: Iterable[Manifest], pod: Manifest | None = None
) -> None:
    """Creates the Service and the other objects, unless they exist.

    With a `pod` as a further owner, they outlast the Job until the end of that pod's grace period.
    """
    anchor = _ensure_service(api, service, pod) if service else pod
    for companion in others:
        create_dependent(api, companion, anchor)


def create_dependent(api: Api, companion: Manifest, anchor: Manifest | None) -> None:
    """Creates an object with `anchor` as a further owner, unless it exists."""
    with suppress(Conflict):  # created rather than applied, so that Fairway needs no right to read Secrets
        api.create(_add_owner(companion, anchor))


def ensure_helper(api: Api, owner: str, namespace: str) -> None:
    """Writes the ConfigMap from which a namespace's workers get the checkpoint helper, unless it is up to date."""
    desired = helper_map(owner, namespace)
    if (api.get(CONFIG_MAPS, HELPER_MAP, namespace) or {}).get("data") != desired["data"]:
        api.apply(desired)


def find_orphaned_services(services: Iterable[Manifest], jobs: Iterable[Manifest]) -> list[Manifest]:
    """Returns the Services of runs whose Job is gone. One that only lost its owner references in a restore is kept."""
    ownerless = [service for service in services if not get_owners(service) and _is_run_service(service)]
    in_use = set(map(get_address, jobs if ownerless else ()))
    return [service for service in ownerless if get_address(service) not in in_use]


def _is_run_service(service: Manifest) -> bool:
    """Whether a Service is a run's own. Its labels are not enough, as `kubectl expose` copies those from a pod."""
    key = get_label(service, RUN)
    return bool(key) and service["metadata"]["name"] == run_name(get_label(service, OWNER), key)


def _ensure_service(api: Api, service: Manifest, pod: Manifest | None) -> Manifest | None:
    """Creates or finds the run's Service, with `pod` as a further owner.

    Returns None if another object has its name.
    """
    with suppress(Conflict):
        return api.create(_add_owner(service, pod))
    run = run_selector(get_label(service, OWNER), get_label(service, RUN))
    found = next(filter(_is_run_service, api.list(SERVICES, service["metadata"]["namespace"], labels=run)), None)
    if found and pod and not belongs_to(found, pod):
        api.patch(found, {"metadata": {"ownerReferences": [_build_reference(pod)]}}, STRATEGIC_MERGE)
    return found


def _add_owner(manifest: Manifest, owner: Manifest | None) -> Manifest:
    references = [*get_owners(manifest), *([_build_reference(owner)] if owner else [])]
    return {**manifest, "metadata": {**manifest["metadata"], "ownerReferences": references}}


def _build_reference(obj: Manifest) -> Manifest:
    return {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "name": obj["metadata"]["name"], "uid": get_uid(obj)}
