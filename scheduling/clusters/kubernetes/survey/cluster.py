"""Reads a cluster's nodes and queues into a `Survey`."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from scheduling.clusters.kubernetes.client import kinds
from scheduling.clusters.kubernetes.client.objects import get_spec
from scheduling.clusters.kubernetes.contents import ClusterContents
from scheduling.clusters.kubernetes.survey.kueue import KueueObjects, find_kueue_tenants
from scheduling.clusters.kubernetes.survey.nodes import NodeSets, choose_preset
from scheduling.clusters.kubernetes.survey.volcano import find_volcano_tenants
from scheduling.clusters.survey import FoundTenant, Notes, Survey
from scheduling.manifests.desired import DesiredPool


def survey_cluster(contents: ClusterContents, pools: Sequence[DesiredPool]) -> Survey:
    """Surveys a cluster. Raises if anything cannot be read, since a part of the queues would import as wrong quotas."""
    config, notes = contents.config, Notes()
    node_sets = NodeSets(contents.gpu_nodes, config, pools)
    preset, levels = choose_preset(node_sets)
    tenants = _find_tenants(contents, node_sets, notes)
    absent = [key for key in config.topology_labels if not node_sets.labelled[key]]
    settings = {name: found for name in node_sets.gpus if (found := node_sets.pool_settings(name))}
    return Survey(dict(node_sets.gpus), preset, levels, absent, tenants, notes.sentences(), settings)


def _find_tenants(contents: ClusterContents, node_sets: NodeSets, notes: Notes) -> list[FoundTenant]:
    if contents.config.queueing == "kueue":
        queues, cohorts = contents.list_foreign(kinds.CLUSTER_QUEUES), contents.list_foreign(kinds.COHORTS)
        flavors, local_queues = contents.lister.list(kinds.FLAVORS), contents.lister.list(kinds.LOCAL_QUEUES)
        return find_kueue_tenants(
            KueueObjects(queues, cohorts, flavors, local_queues, contents.namespaces), node_sets, notes
        )
    if contents.config.queueing == "volcano":
        users: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for group in contents.api.list(kinds.POD_GROUPS):
            users[get_spec(group).get("queue", "default")][group["metadata"]["namespace"]] += 1
        return find_volcano_tenants(contents.list_foreign(kinds.VOLCANO_QUEUES), users, node_sets, notes)
    return []
