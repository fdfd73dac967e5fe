"""The users of the test API server, and their RBAC roles."""

import subprocess

import yaml

from tests.support.external import ROOT, program

QUEUEINGS = ("native", "kueue", "volcano")
TENANT_GROUP = "fairway:vision"

# The controllers go by the ServiceAccounts of their usual installations, which is how admission policies know them.
CONTROLLERS = {
    "kueue-controller": "system:serviceaccount:kueue-system:kueue-controller-manager",
    "volcano-scheduler": "system:serviceaccount:volcano-system:volcano-scheduler",
    "operators": "system:serviceaccount:operators:operator",
}
GROUPS = {"admin": "system:masters", "tenant": TENANT_GROUP, **dict.fromkeys(CONTROLLERS, "system:serviceaccounts")}
# Each queueing's user has the chart's role for that queueing and nothing else. "portal" has all three.
USERS = ("portal", *QUEUEINGS, "admin", "tenant", "nobody", *CONTROLLERS)


def token_file(tokens):
    rows = ((token, CONTROLLERS.get(user, user), user, GROUPS.get(user, "users")) for user, token in tokens.items())
    return "".join(",".join(row) + "\n" for row in rows)


def grants():
    """Yields each ClusterRole and binding to create, with its plural."""
    for queueing in QUEUEINGS:
        name = f"test-{queueing}"
        yield "clusterroles", {"metadata": {"name": name}, "rules": chart_rules(queueing)}
        yield "clusterrolebindings", _binding(name, name, ("portal", queueing))
    yield "clusterrolebindings", _binding("test-controllers", "cluster-admin", CONTROLLERS.values())


def chart_rules(queueing, *features):
    """Returns the rules of the ClusterRole that the chart renders for this queueing and these features."""
    options = f"--namespace fairway --show-only templates/rbac.yaml --set rbac.queueing={queueing}"
    options += "".join(f" --set rbac.{feature}=true" for feature in features)
    command = [program("helm"), "template", "fairway", ROOT / "deploy/chart", *options.split()]
    rendered = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    (role,) = (found for found in yaml.safe_load_all(rendered) if found and found["kind"] == "ClusterRole")
    return role["rules"]


def _binding(name, role, users):
    return {
        "metadata": {"name": name},
        "roleRef": {"kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "User", "name": user} for user in users],
    }
