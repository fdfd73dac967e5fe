"""Making a cluster's namespaces, guards, priorities and queues match the desired tenancy."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from scheduling.clusters.kubernetes.client.api import (
    ADMISSION_CHECKS,
    CLUSTER_QUEUES,
    JSON_PATCH,
    NAMESPACES,
    PODS,
    POLICIES,
    POLICY_BINDINGS,
    VOLCANO_QUEUES,
    Api,
    kind_of,
)
from scheduling.clusters.kubernetes.client.connection import Refused
from scheduling.clusters.kubernetes.client.objects import annotation, changed_at, condition, created, label
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.tenancy import holdings, pod_security
from scheduling.clusters.kubernetes.tenancy.holdings import (
    Holdings,
    address,
    as_wanted,
    needs_replacing,
    title,
    with_digest,
)
from scheduling.manifests.desired import Tenancy
from scheduling.manifests.names import GUARDED_SINCE, TENANT, Manifest, timestamp
from scheduling.manifests.tenancy.cluster import cluster_manifests
from scheduling.manifests.tenancy.kueue import active_check_status
from scheduling.manifests.tenancy.pod_security import probe_answer

MOST_PASSES = 6  # one more than the tree is deep
SETTLING = timedelta(seconds=15)  # a new ClusterQueue is inactive for a moment
UNENDED = "status.phase!=Succeeded,status.phase!=Failed"


class TenancySync:
    """It lists each kind once and writes only what differs."""

    def __init__(self, api: Api, config: KubernetesConfig, tenancy: Tenancy) -> None:
        self.api, self.owner = api, config.owner
        self.tenants = [tenant.name for tenant in tenancy.tenants]
        self.manifests = list(map(with_digest, cluster_manifests(tenancy, config.dialect)))
        self.held = Holdings(api, self.owner, self.manifests)
        self.relaxed = [m for m in self.manifests if pod_security.is_relaxed(m)]
        self.writes = 0

    def run(self) -> dict[str, str]:
        """Returns each tenant's first complaint. Trouble with a shared object is every tenant's."""
        stuck = self._restore_pod_security()
        for _ in range(MOST_PASSES):
            writes_before = self.writes
            complaints = self._write_all(stuck)
            unproven = self._relax_pod_security()
            if shared := complaints.pop("", None):
                return {tenant: complaints.get(tenant, shared) for tenant in self.tenants}
            complaints = unproven | complaints
            self._prune(keep_policies=bool(stuck))
            # Volcano lets a parent shrink only after its children, and a sibling grow only after another has shrunk.
            if not complaints or self.writes == writes_before:
                break
        return complaints

    def _restore_pod_security(self) -> dict[str, str]:
        """Hands each namespace that no longer needs a grant back to Pod Security. Returns complaints by tenant."""
        wanted = set(map(address, self.relaxed))
        leaving = [found for found in pod_security.under_policy(self.held) if address(found) not in wanted]
        return {label(found, TENANT): str(refusal) for found, refusal in pod_security.restore(self.held, leaving)}

    def _relax_pod_security(self) -> dict[str, str]:
        """Lets Pod Security stand back exactly where the policy is shown to be in force. Returns new complaints."""
        current = {address(found): found for found in pod_security.under_policy(self.held)}
        wanted = [manifest for manifest in self.relaxed if address(manifest) in current]
        can_prove = wanted and self._has_policies()  # a grant also rests on the others
        proven = pod_security.proven(self.api, wanted, probe_answer(self.manifests, self.owner)) if can_prove else []
        if not all(pod_security.is_relaxed(current[address(manifest)]) for manifest in proven):
            pod_security.settle()
        found = {label(each, TENANT): pod_security.NOT_IN_FORCE for each in wanted if each not in proven}
        for manifest in wanted:
            try:
                self._write(manifest if manifest in proven else pod_security.enforcing(manifest))
            except Refused as refusal:
                found[label(manifest, TENANT)] = str(refusal)
        return found

    def _has_policies(self) -> bool:
        wanted = [manifest for manifest in self.manifests if kind_of(manifest) in (POLICIES, POLICY_BINDINGS)]
        try:
            return all(as_wanted(self.held.current(manifest), manifest) == manifest for manifest in wanted)
        except Refused:
            return False

    def _write_all(self, earlier: dict[str, str]) -> dict[str, str]:
        complaints = dict(earlier)
        for manifest in self.manifests:
            tenant = label(manifest, TENANT)
            if tenant and tenant in complaints:
                continue  # what follows would go into, or point at, the object that failed
            try:
                is_early = pod_security.is_relaxed(manifest) and not pod_security.is_relaxed(
                    self.held.current(manifest)
                )
                self._write(pod_security.enforcing(manifest) if is_early else manifest)
            except Refused as refusal:
                complaints.setdefault(tenant, str(refusal))
        return complaints

    def _write(self, manifest: Manifest) -> None:
        kind, now = kind_of(manifest), datetime.now(UTC)
        before = current = self.held.current(manifest)
        if current and needs_replacing(current, manifest):
            self.held.delete(current)  # what runs keeps its priority and its quota, and what starts waits a moment
        if current is None or as_wanted(current, manifest) != manifest:
            if current and kind in holdings.EXACT:  # applying would keep what others have added
                self.api.patch(current, [{"op": "replace", "path": "/spec", "value": manifest["spec"]}], JSON_PATCH)
            current = self.held.of(kind)[address(manifest)] = self.api.apply(manifest)
            self.writes += 1
        if kind == NAMESPACES and not annotation(current, GUARDED_SINCE):
            since = timestamp(now + timedelta(seconds=1)) if before else created(current)
            self.api.patch(current, {"metadata": {"annotations": {GUARDED_SINCE: since}}})
        elif kind == ADMISSION_CHECKS and not condition(current, "Active"):
            self.api.apply(active_check_status(self.owner, now), status=True)
        elif kind == CLUSTER_QUEUES and current is before:
            inactive = condition(current, "Active", "False")
            if inactive and now - changed_at(inactive) > SETTLING:
                raise Refused(f"{title(current)} admits nothing: {inactive['message']}")

    def _prune(self, *, keep_policies: bool) -> None:
        leftovers = self.held.leftovers
        self._delete(leftovers(*holdings.ACCESS))
        guards = leftovers(*holdings.GUARDS)
        in_use = {name for name in {address(guard)[0] for guard in guards} if self._has_pods(name)}
        self._delete([guard for guard in guards if address(guard)[0] not in in_use])
        while self._delete([queue for queue in leftovers(*holdings.QUEUES) if not self._is_busy(queue)]):
            pass
        # Kueue lets a Cohort be deleted from under running work, so the rest waits for a later pass.
        if not leftovers(*holdings.QUEUES):
            self._delete(leftovers(*holdings.USED_BY_QUEUES))
        kept = (POLICIES, POLICY_BINDINGS) if keep_policies else ()
        self._delete(leftovers(*(kind for kind in holdings.STANDALONE if kind not in kept)))

    def _has_pods(self, namespace: str) -> bool:
        return any(self.api.list(PODS, namespace, fields=UNENDED))

    def _is_busy(self, queue: Manifest) -> bool:
        status = queue.get("status", {})
        if kind_of(queue) != VOLCANO_QUEUES:
            return bool(status.get("reservingWorkloads"))
        parents = {other["spec"].get("parent") for other in self.held.of(VOLCANO_QUEUES).values()}
        has_work = str(status.get("allocated", {}).get("pods", 0)) != "0" or status.get("running")
        return bool(has_work) or queue["metadata"]["name"] in parents

    def _delete(self, objects: list[Manifest]) -> int:
        """Returns how many went. One that a webhook keeps is tried again in a later pass."""
        writes_before = self.writes
        for obj in objects:
            with suppress(Refused):
                self.held.delete(obj)
                self.writes += 1
        return self.writes - writes_before
