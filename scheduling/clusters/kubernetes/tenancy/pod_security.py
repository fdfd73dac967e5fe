"""Moves the enforcement of `baseline` in a namespace from Pod Security to Fairway's policy, and back.

One takes over before the other is switched off, so the namespace is never unprotected.
"""

import time
from collections.abc import Iterable, Sequence

from scheduling.clusters.kubernetes.client.api import Api
from scheduling.clusters.kubernetes.client.connection import Refused
from scheduling.clusters.kubernetes.client.kinds import NAMESPACES
from scheduling.clusters.kubernetes.client.objects import get_address, get_label
from scheduling.clusters.kubernetes.tenancy.managed_objects import ManagedObjects
from scheduling.manifests.names import GRANTS, OWNER, POD_SECURITY
from scheduling.manifests.tenancy.grants import BASELINE
from scheduling.manifests.tenancy.namespace import ENFORCE
from scheduling.manifests.tenancy.pod_security import PROBE
from scheduling.pods import Manifest

PROBE_TIMEOUT_S, POLL_S = 5, 0.1  # an API server reloads its policies once a second
PROPAGATION_S = 1.5  # for requests under way, and for the cluster's other API servers
NOT_IN_FORCE = "The admission policy for its pools' grants is not in force, so Pod Security refuses those workers."


def is_relaxed(namespace: Manifest | None) -> bool:
    """Whether Fairway's policy alone enforces `baseline` in the namespace."""
    return (
        namespace is not None and bool(get_label(namespace, POD_SECURITY)) and get_label(namespace, ENFORCE) != BASELINE
    )


def with_enforcement(namespace: Manifest) -> Manifest:
    """Returns the namespace's manifest with both Pod Security and the policy enforcing."""
    meta = namespace["metadata"]
    return {**namespace, "metadata": {**meta, "labels": {**meta["labels"], ENFORCE: BASELINE}}}


def list_under_policy(managed: ManagedObjects) -> list[Manifest]:
    """Returns the portal's namespaces to which the policy applies."""
    namespaces = managed.lister.list(NAMESPACES)
    return [
        found for found in namespaces if get_label(found, OWNER) == managed.owner and get_label(found, POD_SECURITY)
    ]


def find_enforced(api: Api, namespaces: Iterable[Manifest], answer: str) -> list[Manifest]:
    """Returns the namespaces in which the current policy is in force.

    A dry run of a probe shows that: the policy refuses it with `answer`, which names the policy's version.
    """
    deadline, found = time.monotonic() + PROBE_TIMEOUT_S, []
    for namespace in namespaces:
        while not (is_enforced := _refuses_probe(api, namespace, answer)) and time.monotonic() < deadline:
            time.sleep(POLL_S)
        found += [namespace] * is_enforced
    return found


def wait_for_propagation() -> None:
    time.sleep(PROPAGATION_S)


def restore_enforcement(managed: ManagedObjects, namespaces: Sequence[Manifest]) -> list[tuple[Manifest, Refused]]:
    """Has Pod Security enforce `baseline` again, then takes the namespaces out of the policy.

    Returns those that the cluster would not change, for which the policy must stay.
    """
    refused: list[tuple[Manifest, Refused]] = []

    def patched(namespace: Manifest, meta: Manifest) -> bool:
        try:
            managed.api.patch(namespace, {"metadata": meta})
        except Refused as refusal:
            refused.append((namespace, refusal))
            return False
        return True

    if enforced := [each for each in namespaces if patched(each, {"labels": {ENFORCE: BASELINE}})]:
        wait_for_propagation()
        for namespace in enforced:
            patched(namespace, {"labels": {POD_SECURITY: None}, "annotations": {GRANTS: None}})
        managed.lister.invalidate(NAMESPACES)
    return refused


def _refuses_probe(api: Api, namespace: Manifest, answer: str) -> bool:
    probe = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": PROBE, "namespace": get_address(namespace)[1]}}
    try:
        api.create(probe, dry_run=True)
    except Refused as refusal:
        return answer in str(refusal)
    return False
