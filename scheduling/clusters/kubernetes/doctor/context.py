"""The input of the doctor's checks."""

from dataclasses import dataclass
from functools import cached_property

from scheduling.clusters.kubernetes.client.kinds import NAMESPACES, Kind, get_kind
from scheduling.clusters.kubernetes.client.objects import Labels, get_labels, get_name
from scheduling.clusters.kubernetes.contents import ClusterContents
from scheduling.manifests.desired import Tenancy
from scheduling.manifests.names import NAMESPACE_NAME
from scheduling.manifests.tenancy.cluster import cluster_manifests
from scheduling.pods import Manifest


@dataclass
class CheckContext:
    """A cluster's contents, together with the tenancy that Fairway would apply to it."""

    contents: ClusterContents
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
        return list(cluster_manifests(self.tenancy, self.contents.config.manifest_options))

    def list_desired(self, kind: Kind) -> list[Manifest]:
        """Returns the manifests of one kind that Fairway would apply."""
        return [manifest for manifest in self.manifests if get_kind(manifest) == kind]

    @cached_property
    def team_namespaces(self) -> dict[str, Labels]:
        """The teams' namespaces, each with the labels that it will have once the cluster is managed."""
        present = self.contents.namespaces
        return {
            get_name(desired): {
                NAMESPACE_NAME: get_name(desired),
                **present.get(get_name(desired), {}),
                **get_labels(desired),
            }
            for desired in self.list_desired(NAMESPACES)
        }
