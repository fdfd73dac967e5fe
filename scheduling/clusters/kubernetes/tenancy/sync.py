"""Makes a cluster's namespaces, policies, priority classes and queues match the desired tenancy."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from scheduling.clusters.kubernetes.client.api import JSON_PATCH, Api
from scheduling.clusters.kubernetes.client.connection import Refused
from scheduling.clusters.kubernetes.client.kinds import (
    ADMISSION_CHECKS,
    CLUSTER_QUEUES,
    NAMESPACES,
    PODS,
    POLICIES,
    POLICY_BINDINGS,
    VOLCANO_QUEUES,
    get_kind,
)
from scheduling.clusters.kubernetes.client.objects import (
    describe_object,
    get_address,
    get_annotation,
    get_condition,
    get_creation_time,
    get_label,
    get_transition_time,
)
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.tenancy import managed_objects, pod_security
from scheduling.clusters.kubernetes.tenancy.managed_objects import (
    ManagedObjects,
    needs_replacing,
    project_onto,
    with_digest,
)
from scheduling.manifests.desired import Tenancy
from scheduling.manifests.names import GUARDED_SINCE, TENANT, format_timestamp
from scheduling.manifests.tenancy.cluster import cluster_manifests
from scheduling.manifests.tenancy.kueue import active_check_status
from scheduling.manifests.tenancy.pod_security import get_probe_message
from scheduling.pods import Manifest

MAX_PASSES = 6  # one more than the tree is deep
ACTIVATION_TIMEOUT = timedelta(seconds=15)  # a new ClusterQueue is inactive for a moment
ACTIVE_PODS = "status.phase!=Succeeded,status.phase!=Failed"


class TenancySync:
    """One reconciliation of the tenancy. It lists each kind once, and writes only what differs."""

    def __init__(self, api: Api, config: KubernetesConfig, tenancy: Tenancy) -> None:
        self.api, self.owner = api, config.owner
        self.tenants = [tenant.name for tenant in tenancy.tenants]
        self.manifests = list(map(with_digest, cluster_manifests(tenancy, config.manifest_options)))
        self.managed = ManagedObjects(api, self.owner, self.manifests)
        self.relaxed = [m for m in self.manifests if pod_security.is_relaxed(m)]
        self.writes = 0

    def run(self) -> dict[str, str]:
        """Applies and prunes, and returns each tenant's first error.

        An error with a shared object is every tenant's.
        """
        unrestored = self._restore_pod_security()
        for _ in range(MAX_PASSES):
            writes_before = self.writes
            errors = self._write_all(unrestored)
            unenforced = self._relax_pod_security()
            if shared := errors.pop("", None):
                return {tenant: errors.get(tenant, shared) for tenant in self.tenants}
            errors = unenforced | errors
            self._prune(keep_policies=bool(unrestored))
            # Volcano lets a parent shrink only after its children, and a sibling grow only after another has shrunk.
            if not errors or self.writes == writes_before:
                break
        return errors

    def _restore_pod_security(self) -> dict[str, str]:
        """Hands each namespace that no longer needs a grant back to Pod Security. Returns errors by tenant."""
        desired = set(map(get_address, self.relaxed))
        leaving = [found for found in pod_security.list_under_policy(self.managed) if get_address(found) not in desired]
        return {
            get_label(found, TENANT): str(refusal)
            for found, refusal in pod_security.restore_enforcement(self.managed, leaving)
        }

    def _relax_pod_security(self) -> dict[str, str]:
        """Relaxes Pod Security in exactly the namespaces where Fairway's policy is shown to be in force.

        Returns errors by tenant.
        """
        current = {get_address(found): found for found in pod_security.list_under_policy(self.managed)}
        desired = [manifest for manifest in self.relaxed if get_address(manifest) in current]
        can_probe = desired and self._has_policies()  # a grant also rests on the others
        enforced = (
            pod_security.find_enforced(self.api, desired, get_probe_message(self.manifests, self.owner))
            if can_probe
            else []
        )
        if not all(pod_security.is_relaxed(current[get_address(manifest)]) for manifest in enforced):
            pod_security.wait_for_propagation()
        found = {get_label(each, TENANT): pod_security.NOT_IN_FORCE for each in desired if each not in enforced}
        for manifest in desired:
            try:
                self._write(manifest if manifest in enforced else pod_security.with_enforcement(manifest))
            except Refused as refusal:
                found[get_label(manifest, TENANT)] = str(refusal)
        return found

    def _has_policies(self) -> bool:
        desired = [manifest for manifest in self.manifests if get_kind(manifest) in (POLICIES, POLICY_BINDINGS)]
        try:
            return all(project_onto(self.managed.get_current(manifest), manifest) == manifest for manifest in desired)
        except Refused:
            return False

    def _write_all(self, earlier: dict[str, str]) -> dict[str, str]:
        """Writes every manifest, and returns these earlier errors with the new ones.

        The key "" is for shared objects.
        """
        errors = dict(earlier)
        for manifest in self.manifests:
            tenant = get_label(manifest, TENANT)
            if tenant and tenant in errors:
                continue  # what follows would go into, or point at, the object that failed
            try:
                # A namespace is first relaxed by `_relax_pod_security`, once the policy is in force there.
                is_relaxed = pod_security.is_relaxed
                is_early = is_relaxed(manifest) and not is_relaxed(self.managed.get_current(manifest))
                self._write(pod_security.with_enforcement(manifest) if is_early else manifest)
            except Refused as refusal:
                errors.setdefault(tenant, str(refusal))
        return errors

    def _write(self, manifest: Manifest) -> None:
        """Creates, updates or replaces one object, if it differs from its manifest."""
        kind, now = get_kind(manifest), datetime.now(UTC)
        before = current = self.managed.get_current(manifest)
        if current and needs_replacing(current, manifest):
            self.managed.delete(current)  # what runs keeps its priority and its quota, and what starts waits a moment
        if current is None or project_onto(current, manifest) != manifest:
            if current and kind in managed_objects.EXACT:  # applying would keep what others have added
                self.api.patch(current, [{"op": "replace", "path": "/spec", "value": manifest["spec"]}], JSON_PATCH)
            current = self.managed.apply(manifest)
            self.writes += 1
        if kind == NAMESPACES and not get_annotation(current, GUARDED_SINCE):
            since = format_timestamp(now + timedelta(seconds=1)) if before else get_creation_time(current)
            self.api.patch(current, {"metadata": {"annotations": {GUARDED_SINCE: since}}})
        elif kind == ADMISSION_CHECKS and not get_condition(current, "Active"):
            self.api.apply(active_check_status(self.owner, now), status=True)
        elif kind == CLUSTER_QUEUES and current is before:
            inactive = get_condition(current, "Active", "False")
            if inactive and now - get_transition_time(inactive) > ACTIVATION_TIMEOUT:
                raise Refused(f"{describe_object(current)} admits nothing: {inactive['message']}")

    def _prune(self, *, keep_policies: bool) -> None:
        """Deletes the objects that are no longer desired, except those that running work still needs."""
        list_obsolete = self.managed.list_obsolete
        self._delete(list_obsolete(*managed_objects.ACCESS))
        guards = list_obsolete(*managed_objects.GUARDS)
        in_use = {name for name in {get_address(guard)[0] for guard in guards} if self._has_pods(name)}
        self._delete([guard for guard in guards if get_address(guard)[0] not in in_use])
        while self._delete([queue for queue in list_obsolete(*managed_objects.QUEUES) if not self._is_busy(queue)]):
            pass
        # Kueue lets a Cohort be deleted from under running work, so the rest waits for a later pass.
        if not list_obsolete(*managed_objects.QUEUES):
            self._delete(list_obsolete(*managed_objects.USED_BY_QUEUES))
        kept = (POLICIES, POLICY_BINDINGS) if keep_policies else ()
        self._delete(list_obsolete(*(kind for kind in managed_objects.STANDALONE if kind not in kept)))

    def _has_pods(self, namespace: str) -> bool:
        return any(self.api.list(PODS, namespace, fields=ACTIVE_PODS))

    def _is_busy(self, queue: Manifest) -> bool:
        """Whether a queue still has admitted work or, in Volcano, child queues."""
        status = queue.get("status", {})
        if get_kind(queue) != VOLCANO_QUEUES:
            return bool(status.get("reservingWorkloads"))
        parents = {other["spec"].get("parent") for other in self.managed.lister.list(VOLCANO_QUEUES)}
        has_work = str(status.get("allocated", {}).get("pods", 0)) != "0" or status.get("running")
        return bool(has_work) or queue["metadata"]["name"] in parents

    def _delete(self, objects: list[Manifest]) -> int:
        """Deletes objects, and returns how many went.

        One that a webhook refuses to delete is retried in a later pass.
        """
        writes_before = self.writes
        for obj in objects:
            with suppress(Refused):
                self.managed.delete(obj)
                self.writes += 1
        return self.writes - writes_before
