"""Answers admins' questions about a cluster, without changing it: checks, previews, surveys and leftovers."""

from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import contextmanager

from scheduling.clusters.base import ClusterUnavailable, TenancyChange
from scheduling.clusters.findings import Finding, make_printable
from scheduling.clusters.kubernetes.client.connection import Refused
from scheduling.clusters.kubernetes.client.kinds import VOLUME_CLAIMS
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.contents import ClusterContents
from scheduling.clusters.kubernetes.doctor.checks import get_connection_error, run_checks
from scheduling.clusters.kubernetes.survey.cluster import survey_cluster
from scheduling.clusters.kubernetes.tenancy.handback import Leftovers, find_leftovers
from scheduling.clusters.kubernetes.tenancy.preview import preview_tenancy
from scheduling.clusters.survey import Survey
from scheduling.manifests.desired import Tenancy


class Inspector:
    """One round of read-only questions to a cluster, which share a cache."""

    def __init__(self, config: KubernetesConfig) -> None:
        self._contents = ClusterContents(config)
        self._unreachable = ""  # the connection error, kept so that a cluster which is down costs one timeout

    def run_checks(self, tenancy: Tenancy) -> list[Finding]:
        findings = run_checks(self._contents, tenancy)
        self._unreachable = get_connection_error(findings)
        return findings

    def preview(self, tenancy: Tenancy) -> list[TenancyChange]:
        with self._translate_errors():
            return list(preview_tenancy(self._contents.api, self._contents.config, tenancy))

    def survey(self, tenancy: Tenancy) -> Survey:
        with self._translate_errors():
            return survey_cluster(self._contents, tenancy.pools)

    def storage_classes(self, namespaces: Container[str]) -> dict[str, set[str]]:
        """Returns the storage classes that the volume claims of each of these namespaces name."""
        found = defaultdict(set)
        with self._translate_errors():
            for claim in self._contents.api.list(VOLUME_CLAIMS):
                namespace, name = claim["metadata"]["namespace"], claim["spec"].get("storageClassName")
                if name and namespace in namespaces:
                    found[namespace].add(name)
        return found

    def find_leftovers(self) -> Leftovers:
        with self._translate_errors():
            return find_leftovers(self._contents)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Turns any failure into ClusterUnavailable, with a printable message.

        It raises at once if the cluster is known to be down.
        """
        if self._unreachable:
            raise ClusterUnavailable(self._unreachable)
        try:
            yield
        except (ClusterUnavailable, Refused) as error:
            raise ClusterUnavailable(make_printable(str(error))) from None
