"""A cluster together with what Fairway wants of it."""

from dataclasses import dataclass
from functools import cached_property

from scheduling.clusters.kubernetes.client.api import NAMESPACES, Kind, kind_of
from scheduling.clusters.kubernetes.client.contents import NAMESPACE_NAME, Contents, Labels, labels_of, name_of
from scheduling.manifests.desired import Tenancy
from scheduling.manifests.names import Manifest
from scheduling.manifests.tenancy.cluster import cluster_manifests


@dataclass
class Patient:
    contents: Contents
    tenancy: Tenancy

    @property
    def owner(self) -> str:
        return self.contents.config.owner

    @property
    def queueing(self) -> str:
        return self.contents.config.queueing

    @property
    def queueing_namespace(self) -> str:
        return self.contents.config.queueing_namespace or f"{self.queueing}-system"

    @cached_property
    def manifests(self) -> list[Manifest]:
        return list(cluster_manifests(self.tenancy, self.contents.config.dialect))

    def wanted(self, kind: Kind) -> list[Manifest]:
        return [manifest for manifest in self.manifests if kind_of(manifest) == kind]

    @cached_property
    def team_namespaces(self) -> dict[str, Labels]:
        """With the labels that each will have once the cluster is managed."""
        present = self.contents.namespaces
        return {
            name_of(wanted): {NAMESPACE_NAME: name_of(wanted), **present.get(name_of(wanted), {}), **labels_of(wanted)}
            for wanted in self.wanted(NAMESPACES)
        }
