"""The objects that go with a run's Job, even one that is deleted without its dependents and so disowns them.

Of those, Fairway may list and delete only the Service. So each of the others has a second owner: the Service or, where
there is none, the first pod.
"""

from collections.abc import Iterable
from contextlib import suppress

from scheduling.clusters.kubernetes.client.api import CONFIG_MAPS, SERVICES, STRATEGIC_MERGE, Api
from scheduling.clusters.kubernetes.client.connection import Conflict
from scheduling.clusters.kubernetes.client.objects import belongs_to, label, owners, run_selector, uid
from scheduling.clusters.kubernetes.tenancy.holdings import address
from scheduling.manifests.names import OWNER, RUN, Manifest, run_name
from scheduling.manifests.workload.helper import HELPER_MAP, helper_map


def create_companions(
    api: Api, service: Manifest | None, others: Iterable[Manifest], pod: Manifest | None = None
) -> None:
    """Creates those that do not exist. With a `pod`, they all last through its grace, after the Job has gone."""
    anchor = _anchor(api, service, pod) if service else pod
    for companion in others:
        create_companion(api, companion, anchor)


def create_companion(api: Api, companion: Manifest, anchor: Manifest | None) -> None:
    with suppress(Conflict):  # created rather than applied, so that Fairway needs no right to read Secrets
        api.create(_owned_also(companion, anchor))


def ensure_helper(api: Api, owner: str, namespace: str) -> None:
    """Writes the ConfigMap from which a namespace's workers get the checkpoint helper, unless it is up to date."""
    wanted = helper_map(owner, namespace)
    if (api.get(CONFIG_MAPS, HELPER_MAP, namespace) or {}).get("data") != wanted["data"]:
        api.apply(wanted)


def disowned_services(services: Iterable[Manifest], jobs: Iterable[Manifest]) -> list[Manifest]:
    """Of runs. One that a restore has stripped of its owners still has its Job."""
    ownerless = [service for service in services if not owners(service) and _is_a_runs_own(service)]
    in_use = set(map(address, jobs if ownerless else ()))
    return [service for service in ownerless if address(service) not in in_use]


def _is_a_runs_own(service: Manifest) -> bool:
    """`kubectl expose` copies a pod's labels to a Service of another name."""
    key = label(service, RUN)
    return bool(key) and service["metadata"]["name"] == run_name(label(service, OWNER), key)


def _anchor(api: Api, service: Manifest, pod: Manifest | None) -> Manifest | None:
    """None if something of another's has the name."""
    with suppress(Conflict):
        return api.create(_owned_also(service, pod))
    run = run_selector(label(service, OWNER), label(service, RUN))
    found = next(filter(_is_a_runs_own, api.list(SERVICES, service["metadata"]["namespace"], labels=run)), None)
    if found and pod and not belongs_to(found, pod):
        api.patch(found, {"metadata": {"ownerReferences": [_reference(pod)]}}, STRATEGIC_MERGE)
    return found


def _owned_also(manifest: Manifest, owner: Manifest | None) -> Manifest:
    references = [*owners(manifest), *([_reference(owner)] if owner else [])]
    return {**manifest, "metadata": {**manifest["metadata"], "ownerReferences": references}}


def _reference(obj: Manifest) -> Manifest:
    return {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "name": obj["metadata"]["name"], "uid": uid(obj)}
