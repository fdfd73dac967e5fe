"""The CRDs of the test cluster: Kueue's, Volcano's, and the operators' own or schemaless stand-ins for them."""

import yaml

from tests.support.controlplane.client import GROUPS
from tests.support.controlplane.real_operators import real_operators
from tests.support.external import shared

STAND_INS = ("JobSet", "PyTorchJob", "RayJob", "RayCluster", "MPIJob", "LeaderWorkerSet")
STAND_INS += ("TrainJob", "TrainingRuntime", "ClusterTrainingRuntime")


def definitions():
    files = [file for project in ("kueue", "volcano") for file in sorted(shared(f"data/crds/{project}").glob("*.yaml"))]
    files += [file for operator in real_operators().values() for file in operator.source.glob(operator.crds)]
    real = list(map(_read, files))
    served = {crd["spec"]["names"]["kind"] for crd in real}
    return [*real, *(_without_schema(kind) for kind in STAND_INS if kind not in served)]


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
            "scope": "Cluster" if kind.startswith("Cluster") else "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [version],
        },
    }
