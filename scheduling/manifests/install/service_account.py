"""Builds the ServiceAccount and RBAC objects with which Fairway reaches a cluster that it does not run in."""

from scheduling.manifests.install.rbac import list_rules
from scheduling.manifests.tenancy.namespace import RBAC
from scheduling.pods import Manifest

ACCOUNT = "fairway-remote"  # apart from the chart's, should a portal run there too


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
