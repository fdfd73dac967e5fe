"""Reads which kinds of job a cluster can run, and how large their pods may be, as a worker last found them."""

from scheduling.models import Catalog
from scheduling.pods import Manifest
from scheduling.pods.kinds import JOB_KINDS
from scheduling.pods.train_jobs import NODE, STEP
from tenants.models import Cluster


def served_kinds(cluster: Cluster) -> set[str] | None:
    """Returns the kinds of job that the cluster serves, each as apiVersion/Kind; None until a worker has looked."""
    if cluster.is_simulated:
        return {f"{api_version}/{name}" for api_version, name in JOB_KINDS}
    kinds = Catalog.objects.filter(cluster=cluster).values_list("kinds", flat=True).first()
    return None if kinds is None else set(kinds)


def pod_maximums(cluster: Cluster) -> dict[str, dict[str, int]]:
    """Returns, by namespace, the most CPU and memory that a pod may have there."""
    catalog = Catalog.objects.filter(cluster=cluster).values_list("pod_maximums", flat=True)
    return {} if cluster.is_simulated else catalog.first() or {}


def training_runtimes(cluster: Cluster, namespace: str) -> list[Manifest]:
    """Returns the ClusterTrainingRuntimes, and the TrainingRuntimes of this namespace."""
    if cluster.is_simulated:
        return [_simulated_runtime()]
    runtimes = Catalog.objects.filter(cluster=cluster).values_list("runtimes", flat=True).first() or ()
    return [runtime for runtime in runtimes if runtime["metadata"].get("namespace", namespace) == namespace]


def _simulated_runtime() -> Manifest:
    """Returns a runtime of the shape and name of Trainer's usual one, so that a TrainJob can be tried out."""
    pod = {"spec": {"containers": [{"name": NODE, "image": "simulated"}]}}
    job = {"name": NODE, "template": {"metadata": {"labels": {STEP: "trainer"}}, "spec": {"template": pod}}}
    spec = {"mlPolicy": {"numNodes": 1, "torch": {}}, "template": {"spec": {"replicatedJobs": [job]}}}
    return {"kind": "ClusterTrainingRuntime", "metadata": {"name": "torch-distributed"}, "spec": spec}
