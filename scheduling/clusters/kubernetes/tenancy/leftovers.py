"""Lists what Fairway has left in a cluster, for the admin who has released it."""

from collections import Counter
from dataclasses import dataclass

from scheduling.clusters.kubernetes.client import kinds
from scheduling.clusters.kubernetes.client.objects import get_label, get_name, get_spec
from scheduling.clusters.kubernetes.contents import ClusterContents
from scheduling.clusters.kubernetes.tenancy.managed_objects import PRUNED, ManagedObjects
from scheduling.manifests.names import TENANT
from scheduling.manifests.tenancy.kueue import INTAKE_LOCAL_QUEUE


@dataclass(frozen=True)
class Leftovers:
    """The objects of Fairway's that remain in a cluster, and where the teams' jobs now go."""

    objects: Counter[str]  # by kind
    queues: dict[str, str]  # by namespace, the queue that its jobs go to; "" where there is none


def find_leftovers(contents: ClusterContents) -> Leftovers:
    managed, queueing = ManagedObjects(contents.api, contents.config.owner), contents.config.queueing
    managed.lister.list(kinds.NAMESPACES)  # raises if it may not be listed, which `list_obsolete` would take for empty
    teams = {get_name(namespace): get_label(namespace, TENANT) for namespace in managed.list_obsolete(kinds.NAMESPACES)}
    queues = {}
    if queueing == "kueue":
        defaults = (local for local in managed.lister.list(kinds.LOCAL_QUEUES) if get_name(local) == INTAKE_LOCAL_QUEUE)
        queues = {local["metadata"]["namespace"]: get_spec(local)["clusterQueue"] for local in defaults}
    elif queueing == "volcano":
        by_team = {get_label(queue, TENANT): get_name(queue) for queue in managed.list_obsolete(kinds.VOLCANO_QUEUES)}
        queues = {namespace: by_team.get(team, "") for namespace, team in teams.items()}
    objects = Counter(obj["kind"] for obj in managed.list_obsolete(kinds.NAMESPACES, *PRUNED))
    return Leftovers(objects, {namespace: queues.get(namespace, "") for namespace in teams})
