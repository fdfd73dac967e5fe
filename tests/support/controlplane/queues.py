"""Creates Kueue's objects for one team and takes the steps of the admission protocol, with no product code."""

from tests.support.controlplane.client import GROUPS, ApiError, is_true, timestamp
from tests.support.controlplane.fleet import MODEL, MODEL_LABEL
from tests.support.controlplane.kinds import GPU, MANAGED_NAMESPACES, PLURALS, QUEUE, controller_of
from tests.support.controlplane.kubectl import manifest
from tests.support.waiting import eventually

NAMESPACE = "by-hand"
API_VERSION = GROUPS["workloads"]
TOLERATION = {"key": "placed", "operator": "Exists"}


class Queues:
    """Two LocalQueues: "default" has no GPUs, and "gpus" has 12 behind the admission check "portal"."""

    def __init__(self, fleet):
        self.fleet, self.client = fleet, fleet.client
        self.client.create("namespaces", {"metadata": {"name": NAMESPACE, "labels": MANAGED_NAMESPACES["matchLabels"]}})
        check = self.add("AdmissionCheck", "portal", spec={"controllerName": "example.com/portal"})
        active = {"type": "Active", "status": "True", "reason": "Active", "message": ""}
        conditions = [{**active, "lastTransitionTime": timestamp()}]
        self.client.patch("admissionchecks", check, {"status": {"conditions": conditions}}, "status")
        self._add_queue("default", "pods", 1000, {})
        checked = {"admissionChecks": [{"name": "portal"}]}
        self._add_queue("gpus", GPU, 12, {MODEL_LABEL: MODEL}, admissionChecksStrategy=checked)
        fleet.wait_for_namespace(NAMESPACE)
        eventually(lambda: all(is_true(queue, "Active") for queue in self.client.list("clusterqueues")), "the queues")
        probe = manifest("Job", "probe", NAMESPACE)
        eventually(lambda: QUEUE in self.client.create("jobs", probe, dry_run=True)["metadata"].get("labels", {}))

    def add(self, kind, name, namespace=None, **fields):
        plural = kind.lower() + ("es" if kind.endswith("s") else "s")
        meta = {"name": name, "namespace": namespace}
        return self.client.create(plural, {"apiVersion": API_VERSION, "kind": kind, "metadata": meta, **fields})

    def _add_queue(self, name, resource, quota, node_labels, **spec):
        self.add("ResourceFlavor", name, spec={"nodeLabels": node_labels})
        flavor = {"name": name, "resources": [{"name": resource, "nominalQuota": quota}]}
        groups = [{"coveredResources": [resource], "flavors": [flavor]}]
        self.add("ClusterQueue", name, spec={"namespaceSelector": {}, "resourceGroups": groups, **spec})
        self.add("LocalQueue", name, NAMESPACE, spec={"clusterQueue": name})

    def accepts(self, pod):
        """Returns the pod if a dry run admits it, or else None.

        The API server learns of a new PriorityClass a moment late.
        """
        try:
            return self.client.create("pods", pod, dry_run=True)
        except ApiError:
            return None

    def submit(self, kind, name=None, labels=None, **options):
        job = manifest(kind, name or kind.lower(), NAMESPACE, **options)
        job["metadata"]["labels"] = labels or {}
        return self.client.create(PLURALS[kind], job)

    def read(self, job):
        return self.client.get(PLURALS[job["kind"]], job["metadata"]["name"], NAMESPACE)

    def patch(self, job, patch):
        return self.client.patch(PLURALS[job["kind"]], job, patch)

    def workloads(self, job):
        workloads = self.client.list("workloads", NAMESPACE)
        return [found for found in workloads if controller_of(found).get("uid") == job["metadata"]["uid"]]

    def workload(self, job, reached=bool):
        """Waits until the job has a Workload for which `reached` is true, and returns that."""
        return eventually(lambda: next(filter(reached, self.workloads(job)), None), f"the Workload of {job['kind']}")

    def move(self, job, queue):
        self.patch(job, {"metadata": {"labels": {QUEUE: queue}}})

    def activate(self, job, active):
        self.client.patch("workloads", self.workload(job), {"spec": {"active": active}})

    def answer(self, job, run, **selector):
        """Marks the admission check Ready once quota is reserved, adding `run` as a label and an annotation."""
        workload = self.workload(job, lambda w: is_true(w, "QuotaReserved") and w["status"].get("admissionChecks"))
        update = {"labels": {"run": run}, "annotations": {"run": run}, "tolerations": [TOLERATION]}
        updates = [{"name": each["name"], "nodeSelector": selector, **update} for each in workload["spec"]["podSets"]]
        check = {"name": "portal", "state": "Ready", "message": "", "lastTransitionTime": timestamp()}
        status = {"admissionChecks": [{**check, "podSetUpdates": updates}]}
        self.client.patch("workloads", workload, {"status": status}, "status")

    def pods(self, run):
        return self.client.list("pods", NAMESPACE, f"run={run}")

    def running(self, run, count):
        eventually(lambda: [pod["status"]["phase"] for pod in self.pods(run)] == ["Running"] * count, f"{run} to run")
        return self.pods(run)
