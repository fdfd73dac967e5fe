"""Whether the nodes' labels agree with the cluster's pools and topology."""

from collections.abc import Iterator, Sequence

from scheduling.clusters.findings import Finding, counted, ok, or_else, some, warning
from scheduling.clusters.kubernetes.contents import name_of
from scheduling.clusters.kubernetes.doctor.patient import Patient
from scheduling.clusters.kubernetes.objects import label
from scheduling.manifests.desired import DesiredPool, Dialect
from scheduling.manifests.names import GPU, Manifest


def check(patient: Patient) -> list[Finding]:
    nodes = patient.contents.gpu_nodes
    all_clear = ok("nodes", f"{counted(len(nodes), 'GPU node')}, each in a pool and with every topology label.")
    return or_else(judge(nodes, patient.tenancy.pools, patient.contents.config.dialect), all_clear)


def judge(nodes: Sequence[Manifest], pools: Sequence[DesiredPool], dialect: Dialect) -> Iterator[Finding]:
    """Only warnings: Fairway works on the nodes that it can use, and an autoscaler may bring more."""
    if not nodes and not dialect.dra:
        mend = "Install NVIDIA's device plugin and GPU Feature Discovery, as the GPU Operator does."
        yield warning("nodes.none", f"No node offers {GPU} or has the label {dialect.model_label}.", mend)
    if bare := _without(dialect.model_label, nodes):
        yield warning(
            "nodes.model_label",
            f"No pool can hold the GPU nodes that lack the label {dialect.model_label}: {some(bare)}.",
            "Run GPU Feature Discovery on them, or set the cluster's model_label to a label that they have.",
        )
    for key in dialect.topology_labels:
        if bare := _without(key, nodes):
            yield warning(
                "nodes.topology_label",
                f"The topology label {key} is missing on {len(bare):,} of {counted(len(nodes), 'GPU node')}: "
                f"{some(bare)}. Gangs there cannot be kept together at that level.",
                "Label them, or take the level out of the cluster's topology. An import offers any preset that fits.",
            )
    models = {label(node, dialect.model_label) for node in nodes} - {""}
    if unused := models - {pool.model for pool in pools}:
        found = f"No job can use the GPU models that are in no pool: {some(unused)}."
        yield warning("nodes.unpooled", found, "Import them, or make a pool for each.")
    if empty := [f"{pool.name} ({pool.model})" for pool in pools if pool.model not in models]:
        mend = f"Unless they are scaled to zero, make pools with the nodes' own values of {dialect.model_label}."
        yield warning("nodes.empty_pool", f"No node has the model of these pools: {some(empty)}.", mend)


def _without(key: str, nodes: Sequence[Manifest]) -> list[str]:
    return [name_of(node) for node in nodes if not label(node, key)]
