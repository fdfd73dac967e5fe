"""Previews the objects that each cluster would be given for a new tenant. It needs no cluster's credentials."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import yaml
from django.db import transaction
from django.utils import timezone

from scheduling.actions.tenants.lifecycle import add_tenant
from scheduling.control.tenants.tenancy import load_desired_tenancy
from scheduling.manifests.desired import ClusterOptions
from scheduling.manifests.tenancy.cluster import cluster_manifests
from scheduling.pods import Manifest
from tenants.actor import Actor
from tenants.models import Cluster


@dataclass(frozen=True)
class PlannedObject:
    action: str  # create, or update
    kind: str
    namespace: str
    name: str
    text: str


@dataclass(frozen=True)
class ClusterPreview:
    cluster: Cluster
    objects: Sequence[PlannedObject]


@transaction.atomic
def preview_tenant(values: Mapping[str, Any], *, actor: Actor) -> list[ClusterPreview]:
    """Returns the objects that would be created or updated. It runs the real action and rolls it back."""
    actor.require_admin()
    before = {cluster: _manifests(cluster) for cluster in Cluster.objects.all()}
    add_tenant(values, actor=actor)
    previews = []
    for cluster, old in before.items():
        objects = [
            PlannedObject("update" if key in old else "create", *key, yaml.safe_dump(manifest, sort_keys=False))
            for key, manifest in _manifests(cluster).items()
            if manifest != old.get(key)
        ]
        previews += [ClusterPreview(cluster, objects)] if objects else []
    transaction.set_rollback(True)
    return previews


def _manifests(cluster: Cluster) -> dict[tuple[str, str, str], Manifest]:
    labels = tuple(level["label"] for level in cluster.topology)
    options = ClusterOptions(cluster.uid.hex, cluster.queueing, cluster.model_label, labels, cluster.dra)
    return {
        (manifest["kind"], manifest["metadata"].get("namespace", ""), manifest["metadata"]["name"]): manifest
        for manifest in cluster_manifests(load_desired_tenancy(cluster, timezone.now()), options)
    }
