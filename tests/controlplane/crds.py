"""The custom kinds of the test cluster: Kueue's and Volcano's real ones, and stand-ins for the operators'."""

import yaml

from tests.controlplane.client import GROUPS
from tests.outside import shared

STAND_INS = ("JobSet", "PyTorchJob", "RayJob", "RayCluster")


def definitions():
    files = [file for project in ("kueue", "volcano") for file in sorted(shared(f"data/crds/{project}").glob("*.yaml"))]
    return [*map(_read, files), *map(_without_schema, STAND_INS)]


def _read(file):
    crd = yaml.load(file.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    # An older version would need a conversion webhook.
    crd["spec"]["versions"] = [version for version in crd["spec"]["versions"] if version["storage"]]
    return crd


def _without_schema(kind):
    plural = f"{kind.lower()}s"
    group, name = GROUPS[plural].split("/")
    version = {
        "name": name,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
    }
    return {
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [version],
        },
    }
