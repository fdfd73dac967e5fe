"""The questions that an admin asks of a cluster, answered with reads alone."""

from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import contextmanager

from scheduling.clusters.base import Change, ClusterUnavailable
from scheduling.clusters.findings import Finding, printable
from scheduling.clusters.kubernetes.client.api import VOLUME_CLAIMS
from scheduling.clusters.kubernetes.client.connection import Refused
from scheduling.clusters.kubernetes.client.contents import Contents
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.doctor import examine, why_unreachable
from scheduling.clusters.kubernetes.survey import survey
from scheduling.clusters.kubernetes.tenancy.preview import preview
from scheduling.clusters.kubernetes.tenancy.remains import Remains, remains
from scheduling.clusters.survey import Survey
from scheduling.manifests.desired import Tenancy


class Inspector:
    def __init__(self, config: KubernetesConfig) -> None:
        self._contents = Contents(config)
        self._unreachable = ""  # so that a cluster which is down costs one timeout

    def examine(self, tenancy: Tenancy) -> list[Finding]:
        findings = examine(self._contents, tenancy)
        self._unreachable = why_unreachable(findings)
        return findings

    def preview(self, tenancy: Tenancy) -> list[Change]:
        with self._asking():
            return list(preview(self._contents.api, self._contents.config, tenancy))

    def survey(self, tenancy: Tenancy) -> Survey:
        with self._asking():
            return survey(self._contents, tenancy.pools)

    def storage_classes(self, namespaces: Container[str]) -> dict[str, set[str]]:
        """Those that the volume claims of each of these namespaces name."""
        found = defaultdict(set)
        with self._asking():
            for claim in self._contents.api.list(VOLUME_CLAIMS):
                namespace, name = claim["metadata"]["namespace"], claim["spec"].get("storageClassName")
                if name and namespace in namespaces:
                    found[namespace].add(name)
        return found

    def remains(self) -> Remains:
        with self._asking():
            return remains(self._contents)

    @contextmanager
    def _asking(self) -> Iterator[None]:
        if self._unreachable:
            raise ClusterUnavailable(self._unreachable)
        try:
            yield
        except (ClusterUnavailable, Refused) as fault:
            raise ClusterUnavailable(printable(str(fault))) from None
