"""Lists the changes that applying a tenancy would make, without making them."""

from collections.abc import Iterator
from difflib import unified_diff

from scheduling.clusters.base import TenancyChange
from scheduling.clusters.kubernetes.client.api import Api
from scheduling.clusters.kubernetes.client.connection import Refused
from scheduling.clusters.kubernetes.client.objects import get_address, get_label
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.tenancy.managed_objects import (
    PRUNED,
    ManagedObjects,
    needs_replacing,
    project_onto,
    with_digest,
)
from scheduling.manifests.desired import Tenancy
from scheduling.manifests.names import TENANT
from scheduling.manifests.serialization import as_yaml
from scheduling.manifests.tenancy.cluster import cluster_manifests
from scheduling.pods import Manifest


def preview_tenancy(api: Api, config: KubernetesConfig, tenancy: Tenancy) -> Iterator[TenancyChange]:
    """Yields a change, with its diff, for each object that a sync would create, update, replace or delete."""
    manifests = list(cluster_manifests(tenancy, config.manifest_options))
    managed = ManagedObjects(api, config.owner, manifests)
    for manifest in manifests:
        try:
            current = managed.get_current(manifest)
        except Refused as refusal:
            yield _build_change("blocked", manifest, _diff(None, manifest), str(refusal))
            continue
        if current is None:
            yield _build_change("create", manifest, _diff(None, manifest))
        elif project_onto(current, stamped := with_digest(manifest)) != stamped:
            action = "replace" if needs_replacing(current, manifest) else "update"
            shown = manifest if project_onto(current, manifest) != manifest else stamped
            yield _build_change(action, manifest, _diff(project_onto(current, shown), shown))
    for leftover in managed.list_obsolete(*PRUNED):
        body = {key: value for key, value in leftover.items() if key not in ("metadata", "status")}
        yield _build_change("delete", leftover, _diff(body, None))


def _build_change(action: str, obj: Manifest, diff: str, problem: str = "") -> TenancyChange:
    return TenancyChange(
        action, obj["kind"], *get_address(obj), tenant=get_label(obj, TENANT), diff=diff, problem=problem
    )


def _diff(before: object, after: object) -> str:
    old, new = [as_yaml(side).splitlines() if side else [] for side in (before, after)]
    return "\n".join(line for line in list(unified_diff(old, new, lineterm="", n=5))[2:] if not line.startswith("@@"))
