"""Inspects a real cluster for an admin. It changes nothing there, and takes no lease."""

from typing import TYPE_CHECKING

from django.conf import settings
from django.utils import timezone

from scheduling.clusters.base import TenancyChange
from scheduling.clusters.findings import LEVELS, Finding, ok, warning
from scheduling.clusters.survey import Survey
from scheduling.control.backends import get_backend
from scheduling.control.tenants.tenancy import load_desired_tenancy
from tenants.errors import Conflict
from tenants.models import Cluster, Tenant

if TYPE_CHECKING:
    from scheduling.clusters.kubernetes.tenancy.handback import Leftovers


class Inspection:
    """Checks, previews and surveys a cluster at one moment. All but `findings` may raise ClusterUnavailable."""

    def __init__(self, cluster: Cluster) -> None:
        # Late, as the client takes seconds to load.
        from scheduling.clusters.kubernetes.backend import KubernetesBackend
        from scheduling.clusters.kubernetes.inspector import Inspector

        backend = get_backend(cluster)
        if not isinstance(backend, KubernetesBackend):
            raise Conflict("simulated", f"{cluster} is simulated, so there is nothing in it to look at.")
        self._inspector = Inspector(backend.config)
        self._tenancy = load_desired_tenancy(cluster, timezone.now())

    def findings(self) -> list[Finding]:
        """Returns the doctor's findings, the most serious first."""
        findings = [*self._inspector.run_checks(self._tenancy), _public_url()]
        return sorted(findings, key=lambda finding: LEVELS.index(finding.level))

    def changes(self) -> list[TenancyChange]:
        """Returns what managing the cluster would write to it, the blocked changes first."""
        return sorted(self._inspector.preview(self._tenancy), key=lambda change: change.action != "blocked")

    def survey(self) -> Survey:
        return self._inspector.survey(self._tenancy)

    def storage_classes(self) -> dict[str, set[str]]:
        """Returns the storage classes of each team's volume claims, by namespace."""
        return self._inspector.storage_classes(set(Tenant.objects.teams().values_list("namespace", flat=True)))

    def remains(self) -> "Leftovers":
        return self._inspector.find_leftovers()


def _public_url() -> Finding:
    if settings.FAIRWAY_PUBLIC_URL:
        return ok("public_url", "FAIRWAY_PUBLIC_URL is set, so jobs know where to report their checkpoints.")
    return warning(
        "public_url",
        "FAIRWAY_PUBLIC_URL is not set. Jobs cannot report their checkpoints, so a stop loses their work.",
        "Set it, for the web processes and the workers, to an address of this portal that pods can reach.",
    )
