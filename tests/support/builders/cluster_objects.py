"""Builders of the Nodes and the Kueue and Volcano objects that a cluster holds before Fairway manages it."""

import re

from tests.support.controlplane.client import GROUPS
from tests.support.controlplane.fleet import MODEL_LABEL
from tests.support.controlplane.kinds import GPU

FRAMEWORKS = ["batch/job", "pod", "jobset.x-k8s.io/jobset", "kubeflow.org/pytorchjob", "ray.io/rayjob"]
FRAMEWORKS += ["kubeflow.org/mpijob", "trainer.kubeflow.org/trainjob", "leaderworkerset.x-k8s.io/leaderworkerset"]
STOCK_VOLCANO = """
actions: "enqueue, allocate, backfill"
tiers:
- plugins: [{name: priority}, {name: gang, enablePreemptable: false}, {name: conformance}]
- plugins: [{name: overcommit}, {name: drf}, {name: predicates}, {name: proportion}, {name: nodeorder}, {name: binpack}]
"""


def node(name, model="H100", gpus=8, **labels):
    labels = {**({MODEL_LABEL: model} if model else {}), **labels}
    return {"metadata": {"name": name, "labels": labels}, "status": {"allocatable": {GPU: str(gpus)}}}


def kueue_object(kind, name, namespace=None, **spec):
    meta = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": GROUPS["workloads"], "kind": kind, "metadata": meta, "spec": spec}


def flavor(name, model=None, **spec):
    return kueue_object("ResourceFlavor", name, **({"nodeLabels": {MODEL_LABEL: model}} if model else {}), **spec)


def groups(resource=GPU, **flavors):
    """Returns Kueue's `resourceGroups`.

    Each flavor's quota is its nominal figure, or a tuple of that, a borrowing limit and a lending limit.
    """

    def quota(figures):
        figures = figures if isinstance(figures, tuple) else (figures,)
        named = zip(("nominalQuota", "borrowingLimit", "lendingLimit"), figures, strict=False)
        return {"name": resource, **{key: str(figure) for key, figure in named if figure is not None}}

    listed = [{"name": name, "resources": [quota(figures)]} for name, figures in flavors.items()]
    return [{"coveredResources": [resource], "flavors": listed}] if listed else []


def cluster_queue(name, cohort=None, spec=None, **flavors):
    fields = {
        "namespaceSelector": {},
        "resourceGroups": groups(**flavors),
        **({"cohortName": cohort} if cohort else {}),
    }
    return kueue_object("ClusterQueue", name, **fields | (spec or {}))


def cohort(name, parent=None, **flavors):
    return kueue_object("Cohort", name, resourceGroups=groups(**flavors), **({"parentName": parent} if parent else {}))


def local_queue(namespace, queue, name="gpus"):
    return kueue_object("LocalQueue", name, namespace, clusterQueue=queue)


def volcano_queue(name, parent="root", weight=1, guarantee=None, **figures):
    spec = {"parent": parent, "weight": weight, **{key: {GPU: str(gpus)} for key, gpus in figures.items()}}
    spec |= {} if guarantee is None else {"guarantee": {"resource": {GPU: str(guarantee)}}}
    return {"apiVersion": GROUPS["queues"], "kind": "Queue", "metadata": {"name": name}, "spec": spec}


def expand_like_kubelet(text):
    """Returns the text as the kubelet would expand it, with `<expanded>` in place of each $(VARIABLE)."""
    return re.sub(r"\$(\$|\([^)]*\))", lambda match: "$" if match[1] == "$" else "<expanded>", text)
