"""Finding a cluster's GPU models, its topology, and the tenants that other people's queues stand for."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from scheduling.clusters.kubernetes.client import api
from scheduling.clusters.kubernetes.client.contents import Contents, spec_of
from scheduling.clusters.kubernetes.survey.kueue import KueueObjects, kueue_tenants
from scheduling.clusters.kubernetes.survey.nodes import Fleet, best_preset
from scheduling.clusters.kubernetes.survey.volcano import volcano_tenants
from scheduling.clusters.survey import FoundTenant, Notes, Survey
from scheduling.manifests.desired import DesiredPool


def survey(contents: Contents, pools: Sequence[DesiredPool]) -> Survey:
    """It raises if anything cannot be read, since a part of the queues would import as wrong quotas."""
    config, notes = contents.config, Notes()
    fleet = Fleet(contents.gpu_nodes, config, pools)
    preset, levels = best_preset(fleet)
    tenants = _tenants(contents, fleet, notes)
    absent = [key for key in config.topology_labels if not fleet.labelled[key]]
    settings = {name: found for name in fleet.gpus if (found := fleet.pool_settings(name))}
    return Survey(dict(fleet.gpus), preset, levels, absent, tenants, notes.sentences(), settings)


def _tenants(contents: Contents, fleet: Fleet, notes: Notes) -> list[FoundTenant]:
    if contents.config.queueing == "kueue":
        queues, cohorts = contents.others(api.CLUSTER_QUEUES), contents.others(api.COHORTS)
        flavors, local_queues = contents.all(api.FLAVORS), contents.all(api.LOCAL_QUEUES)
        return kueue_tenants(KueueObjects(queues, cohorts, flavors, local_queues, contents.namespaces), fleet, notes)
    if contents.config.queueing == "volcano":
        users: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for group in contents.api.list(api.POD_GROUPS):
            users[spec_of(group).get("queue", "default")][group["metadata"]["namespace"]] += 1
        return volcano_tenants(contents.others(api.VOLCANO_QUEUES), users, fleet, notes)
    return []
