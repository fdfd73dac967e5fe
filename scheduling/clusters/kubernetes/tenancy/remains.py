"""What of Fairway's is still in a cluster, for the admin who has released it."""

from collections import Counter
from dataclasses import dataclass

from scheduling.clusters.kubernetes.client import api
from scheduling.clusters.kubernetes.client.contents import Contents, name_of, spec_of
from scheduling.clusters.kubernetes.client.objects import label
from scheduling.clusters.kubernetes.tenancy.holdings import PRUNED
from scheduling.manifests.names import TENANT
from scheduling.manifests.tenancy.kueue import INTAKE_LOCAL_QUEUE


@dataclass(frozen=True)
class Remains:
    objects: Counter[str]  # by kind
    queues: dict[str, str]  # by namespace, the queue that its jobs go to; "" where there is none


def remains(contents: Contents) -> Remains:
    held, queueing = contents.held, contents.config.queueing
    contents.all(api.NAMESPACES)  # raises, where `leftovers` would take what it may not list for nothing
    teams = {name_of(namespace): label(namespace, TENANT) for namespace in held.leftovers(api.NAMESPACES)}
    queues = {}
    if queueing == "kueue":
        defaults = (local for local in contents.all(api.LOCAL_QUEUES) if name_of(local) == INTAKE_LOCAL_QUEUE)
        queues = {local["metadata"]["namespace"]: spec_of(local)["clusterQueue"] for local in defaults}
    elif queueing == "volcano":
        by_team = {label(queue, TENANT): name_of(queue) for queue in held.leftovers(api.VOLCANO_QUEUES)}
        queues = {namespace: by_team.get(team, "") for namespace, team in teams.items()}
    objects = Counter(obj["kind"] for obj in held.leftovers(api.NAMESPACES, *PRUNED))
    return Remains(objects, {namespace: queues.get(namespace, "") for namespace in teams})
