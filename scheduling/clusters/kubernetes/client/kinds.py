"""The kinds of Kubernetes object that Fairway reads or writes, and their API paths."""

from dataclasses import dataclass
from urllib.parse import quote

from scheduling.manifests import autoscaling
from scheduling.manifests.tenancy import kueue, policies, volcano
from scheduling.manifests.workload import dra
from scheduling.pods import Manifest
from scheduling.pods.kinds import KUBECTL_KINDS, OPERATOR_KINDS, TRAIN_JOB


@dataclass(frozen=True)
class Kind:
    """A kind of object in one API version."""

    api_version: str
    name: str
    plural: str

    def path(self, namespace: str = "", name: str = "") -> str:
        root = "apis" if "/" in self.api_version else "api"
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        item = f"/{quote(name, safe='')}" if name else ""
        return f"/{root}/{self.api_version}{scope}/{self.plural}{item}"

    def is_listed_in(self, discovery: Manifest) -> bool:
        """Whether the discovery document of the kind's API version names it."""
        return any(resource["name"] == self.plural for resource in discovery.get("resources", ()))


_KINDS: dict[tuple[str, str], Kind] = {}


def _register_kind(api_version: str, name: str, plural: str = "") -> Kind:
    return _KINDS.setdefault((api_version, name), Kind(api_version, name, plural or f"{name.lower()}s"))


NODES = _register_kind("v1", "Node")
NAMESPACES = _register_kind("v1", "Namespace")
PODS = _register_kind("v1", "Pod")
EVENTS = _register_kind("v1", "Event")
CONFIG_MAPS = _register_kind("v1", "ConfigMap")
SECRETS = _register_kind("v1", "Secret")
SERVICES = _register_kind("v1", "Service")
VOLUME_CLAIMS = _register_kind("v1", "PersistentVolumeClaim")
LIMIT_RANGES = _register_kind("v1", "LimitRange")
RESOURCE_QUOTAS = _register_kind("v1", "ResourceQuota")
SERVICE_ACCOUNTS = _register_kind("v1", "ServiceAccount")
VOLUMES = _register_kind("v1", "PersistentVolume")
STORAGE_CLASSES = _register_kind("storage.k8s.io/v1", "StorageClass", "storageclasses")
DEPLOYMENTS = _register_kind("apps/v1", "Deployment")
JOBS = _register_kind("batch/v1", "Job")
DISRUPTION_BUDGETS = _register_kind("policy/v1", "PodDisruptionBudget")
PRIORITY_CLASSES = _register_kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")
NETWORK_POLICIES = _register_kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
ROLES = _register_kind("rbac.authorization.k8s.io/v1", "Role")
ROLE_BINDINGS = _register_kind("rbac.authorization.k8s.io/v1", "RoleBinding")
POLICIES = _register_kind(policies.API_VERSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies")
POLICY_BINDINGS = _register_kind(policies.API_VERSION, "ValidatingAdmissionPolicyBinding")

CLUSTER_POLICIES = _register_kind("nvidia.com/v1", "ClusterPolicy", "clusterpolicies")

POD_TEMPLATES = _register_kind("v1", "PodTemplate")
PROVISIONING_REQUESTS = _register_kind(autoscaling.API_VERSION, "ProvisioningRequest")

DEVICE_CLASSES = _register_kind(dra.API_VERSION, "DeviceClass", "deviceclasses")
RESOURCE_SLICES = _register_kind(dra.API_VERSION, "ResourceSlice")
RESOURCE_CLAIMS = _register_kind(dra.API_VERSION, "ResourceClaim")
_register_kind(dra.API_VERSION, "ResourceClaimTemplate")  # only looked up, by `get_kind`
NODE_TOPOLOGIES = _register_kind("topology.node.k8s.io/v1alpha2", "NodeResourceTopology", "noderesourcetopologies")

ADMISSION_CHECKS = _register_kind(kueue.API_VERSION, "AdmissionCheck")
CLUSTER_QUEUES = _register_kind(kueue.API_VERSION, "ClusterQueue")
COHORTS = _register_kind(kueue.API_VERSION, "Cohort")
FLAVORS = _register_kind(kueue.API_VERSION, "ResourceFlavor")
LOCAL_QUEUES = _register_kind(kueue.API_VERSION, "LocalQueue")
WORKLOAD_PRIORITIES = _register_kind(kueue.API_VERSION, "WorkloadPriorityClass", "workloadpriorityclasses")
WORKLOADS = _register_kind(kueue.API_VERSION, "Workload")

VOLCANO_QUEUES = _register_kind(volcano.API_VERSION, "Queue")
POD_GROUPS = _register_kind(volcano.API_VERSION, "PodGroup")
HYPERNODES = _register_kind(volcano.TOPOLOGY_VERSION, "HyperNode")

OPERATOR_OBJECTS = {kind: _register_kind(kind.api_version, kind.name, kind.plural) for kind in OPERATOR_KINDS}
CLUSTER_TRAINING_RUNTIMES = _register_kind(TRAIN_JOB.api_version, "ClusterTrainingRuntime")
RAY_CLUSTERS = _register_kind("ray.io/v1", "RayCluster")
TRAINING_RUNTIMES = _register_kind(TRAIN_JOB.api_version, "TrainingRuntime")

# The kinds that a team can create with kubectl and have the engine schedule.
ADOPTABLE = tuple(_register_kind(kind.api_version, kind.name, kind.plural) for kind in KUBECTL_KINDS)


def get_kind(obj: Manifest) -> Kind:
    """Returns the registered kind of an object or a manifest."""
    return _KINDS[obj["apiVersion"], obj["kind"]]
