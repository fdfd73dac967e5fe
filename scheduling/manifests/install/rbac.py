"""The RBAC rules that Fairway needs, and a ServiceAccount that has them for a cluster that it does not run in.

The Helm chart grants the same rules, and the doctor checks them.
"""

from scheduling.manifests.partitioning import MIG_MAP, PLUGIN_MAP
from scheduling.pods import Manifest
from scheduling.pods.kinds import OPERATOR_KINDS

RBAC = "rbac.authorization.k8s.io"
TEAM_ROLE = "fairway-team"
KUEUE_CONFIG, KUEUE_DEPLOYMENT = "kueue-manager-config", "kueue-controller-manager"
VOLCANO_CONFIG, VOLCANO_DEPLOYMENT = "volcano-scheduler-configmap", "volcano-scheduler"

MANAGE = "list create patch delete"  # what it takes to apply an object and prune it
ACCOUNT = "fairway-remote"  # apart from the chart's, should a portal run there too


def rule(group: str, resources: str, verbs: str, name: str = "") -> Manifest:
    """Returns one RBAC rule. `resources` and `verbs` have spaces between their items."""
    only = {"resourceNames": [name]} if name else {}
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split(), **only}


ALWAYS = (
    rule("", "nodes", "get list watch"),
    rule("", "namespaces", "get list watch create patch"),
    rule("", "pods", "list watch create patch delete deletecollection"),
    rule("", "pods/log", "get"),
    # A job's preflight looks these up by name, and writes those that came with its manifest.
    rule("", "secrets configmaps", "get create patch"),
    rule("", "serviceaccounts persistentvolumes services", "get"),
    rule("storage.k8s.io", "storageclasses", "get"),
    rule("trainer.kubeflow.org", "clustertrainingruntimes trainingruntimes", "list"),
    rule("", "resourcequotas services", f"{MANAGE} watch"),
    rule("", "limitranges", MANAGE),
    rule("", "persistentvolumeclaims", "get list create"),
    rule("batch", "jobs", "get list watch create patch deletecollection"),
    rule("policy", "poddisruptionbudgets", f"{MANAGE} watch"),
    rule("scheduling.k8s.io", "priorityclasses", MANAGE),
    rule("networking.k8s.io", "networkpolicies", MANAGE),
    rule("admissionregistration.k8s.io", "validatingadmissionpolicies validatingadmissionpolicybindings", MANAGE),
    rule("rbac.authorization.k8s.io", "roles rolebindings", "list"),
    rule("rbac.authorization.k8s.io", "rolebindings", "create patch delete", TEAM_ROLE),
    rule("rbac.authorization.k8s.io", "roles", "create patch delete escalate bind", TEAM_ROLE),
    rule("", "podtemplates", "list create delete"),
    rule("autoscaling.x-k8s.io", "provisioningrequests", "list create delete"),
    *(rule(kind.group, kind.plural, "get list watch create deletecollection") for kind in OPERATOR_KINDS),
    rule("trainer.kubeflow.org", "trainingruntimes", "create"),  # a TrainJob's own, which goes with its attempt
)
BY_QUEUEING = {
    "native": (),
    "kueue": (
        rule("", "nodes", "patch"),  # a label pins a job made with kubectl
        rule("", "events", "create"),
        rule("", "configmaps", "get", KUEUE_CONFIG),
        rule("apps", "deployments", "get", KUEUE_DEPLOYMENT),
        rule(
            "kueue.x-k8s.io",
            "admissionchecks clusterqueues cohorts localqueues resourceflavors workloadpriorityclasses",
            MANAGE,
        ),
        rule("kueue.x-k8s.io", "workloads", "get list watch patch"),
        rule("kueue.x-k8s.io", "admissionchecks/status workloads/status", "patch"),
        rule("jobset.x-k8s.io", "jobsets", "patch"),
        rule("kubeflow.org", "pytorchjobs mpijobs", "patch"),
        rule("trainer.kubeflow.org", "trainjobs", "patch"),
        rule("leaderworkerset.x-k8s.io", "leaderworkersets", "patch"),
        rule("ray.io", "rayjobs", "patch"),
    ),
    "volcano": (
        rule("", "configmaps", "get", VOLCANO_CONFIG),
        rule("apps", "deployments", "get", VOLCANO_DEPLOYMENT),
        rule("scheduling.volcano.sh", "queues", MANAGE),
        rule("scheduling.volcano.sh", "podgroups", "list create"),
        rule("topology.volcano.sh", "hypernodes", MANAGE),
    ),
}

LAYOUTS = (  # only where a site lets Fairway change nodes' layouts
    rule("", "nodes", "patch"),
    rule("", "configmaps", "get patch", MIG_MAP),
    rule("", "configmaps", "get patch", PLUGIN_MAP),
    rule("nvidia.com", "clusterpolicies", "list"),
)
DRA = (
    rule("resource.k8s.io", "resourceslices resourceclaims", "list watch"),
    rule("resource.k8s.io", "deviceclasses", "list"),
    rule("resource.k8s.io", "resourceclaimtemplates", "create"),  # each goes with its Job
)
NUMA_TOPOLOGY = (rule("topology.node.k8s.io", "noderesourcetopologies", "list watch"),)


def list_rules(
    queueing: str, *, layouts: bool = False, dra: bool = False, numa_topology: bool = False
) -> list[Manifest]:
    """Returns every rule that a cluster with this queueing and these features must grant."""
    return [*ALWAYS, *BY_QUEUEING[queueing], *LAYOUTS * layouts, *DRA * dra, *NUMA_TOPOLOGY * numa_topology]


def account_manifests(queueing: str, namespace: str, **features: bool) -> list[Manifest]:
    name = f"{namespace}:{ACCOUNT}"
    account = {"name": ACCOUNT, "namespace": namespace}
    rules = list_rules(queueing, **features)
    return [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account, "automountServiceAccountToken": False},
        {"apiVersion": f"{RBAC}/v1", "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules},
        {
            "apiVersion": f"{RBAC}/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": name},
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", **account}],
        },
    ]
