"""What of Fairway's is still in a cluster, for the admin who has released it."""

from collections import Counter
from dataclasses import dataclass

from scheduling.clusters.kubernetes.client import api
from scheduling.clusters.kubernetes.client.objects import get_label
from scheduling.clusters.kubernetes.contents import ClusterContents, get_name, get_spec
from scheduling.clusters.kubernetes.tenancy.managed_objects import PRUNED
from scheduling.manifests.names import TENANT
from scheduling.manifests.tenancy.kueue import INTAKE_LOCAL_QUEUE


@dataclass(frozen=True)
class Leftovers:
    objects: Counter[str]  # by kind
    queues: dict[str, str]  # by namespace, the queue that its jobs go to; "" where there is none


def find_leftovers(contents: ClusterContents) -> Leftovers:
    held, queueing = contents.held, contents.config.queueing
    contents.all(api.NAMESPACES)  # raises, where `leftovers` would take what it may not list for nothing
    teams = {get_name(namespace): get_label(namespace, TENANT) for namespace in held.leftovers(api.NAMESPACES)}
    queues = {}
    if queueing == "kueue":
        defaults = (local for local in contents.all(api.LOCAL_QUEUES) if get_name(local) == INTAKE_LOCAL_QUEUE)
        queues = {local["metadata"]["namespace"]: get_spec(local)["clusterQueue"] for local in defaults}
    elif queueing == "volcano":
        by_team = {get_label(queue, TENANT): get_name(queue) for queue in held.leftovers(api.VOLCANO_QUEUES)}
        queues = {namespace: by_team.get(team, "") for namespace, team in teams.items()}
    objects = Counter(obj["kind"] for obj in held.leftovers(api.NAMESPACES, *PRUNED))
    return Leftovers(objects, {namespace: queues.get(namespace, "") for namespace in teams})
