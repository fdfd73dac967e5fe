"""Removes from a manifest what it asks of another queue or scheduler, and translates that into Fairway's terms."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from scheduling.manifests import names
from scheduling.manifests.tenancy import kueue
from scheduling.pods import Manifest
from scheduling.pods.affinity import selects
from scheduling.pods.fields import Field
from scheduling.pods.kinds import LEADER_WORKER_SET, POD, POD_GROUP, VOLCANO_JOB, JobKind
from scheduling.specs.manifests.source import SourceObject
from tenants.formats.labels import REQUIRED, RESERVED_LABEL
from tenants.models import Cluster, Pool, Tier
from tenants.specs.pods import SERVER_DEFAULTS

KUEUE = "kueue.x-k8s.io/"
QUEUE_KEYS = (kueue.QUEUE_LABEL, "scheduling.volcano.sh/queue-name", "volcano.sh/queue-name", "kai.scheduler/queue")
PRIORITY_KEYS = (kueue.PRIORITY_LABEL, "ray.io/priority-class-name")
TIME_LIMIT = f"{KUEUE}max-exec-time-seconds"
# The annotations that ask for a topology, and whether each requires it. The value is a node label, or for Fairway's own
# a level.
TOPOLOGY_KEYS = {
    f"{KUEUE}podset-required-topology": True,
    f"{KUEUE}podset-slice-required-topology": True,
    f"{KUEUE}podset-preferred-topology": False,
    names.TOPOLOGY: True,
}
VOLCANO_TIER, VOLCANO_MODE = "volcano.sh/network-topology-highest-tier", "volcano.sh/network-topology-mode"
# With these, an operator would hand the pods to another scheduler, or put them in a gang of its own.
OTHER_SCHEDULERS = ("ray.io/scheduler-name", "ray.io/gang-scheduling-enabled", "scheduling.k8s.io/group-name")
JOB_CONTROLLER = r"batch\.kubernetes\.io/.*|controller-uid"
# Gates whose controllers only choose nodes. Any other may stand for work that must be done before the pod starts.
PLACEMENT_GATE = r"kueue\.x-k8s\.io/.*|gke\.io/topology-aware-auto.*"
PLACED_BY_FAIRWAY = "Not carried over: Fairway queues the job, starts its pods together and chooses their nodes."


@dataclass(frozen=True)
class TopologyRequest:
    """A request to keep pods inside one domain."""

    source: Field
    level: str | int  # a level's name, its node label, or Volcano's tier, of which 1 is the narrowest
    required: bool


@dataclass
class QueueingFields:
    """The queueing fields that were removed from one object, grouped by what they ask for."""

    written: SourceObject
    queues: list[Field] = field(default_factory=list)
    priorities: list[Field] = field(default_factory=list)
    tiers: list[Field] = field(default_factory=list)
    time_limits: list[Field] = field(default_factory=list)
    topologies: list[TopologyRequest] = field(default_factory=list)

    def take_labels(self, holder: Field) -> None:
        """Takes a queue's labels and annotations from anywhere below `holder`, and refuses Fairway's own."""
        for entries in list(holder.mappings_named("labels", "annotations")):
            is_hard = entries[VOLCANO_MODE].value != "soft"
            for key in list(entries.mapping()):
                if re.fullmatch(RESERVED_LABEL, key) or key in (*QUEUE_KEYS, *PRIORITY_KEYS, *OTHER_SCHEDULERS):
                    self._classify(key, self.written.take(entries[key]), is_hard)

    def take_policies(self, kind: JobKind) -> None:
        """Takes the fields of an object's spec that are meant for a queue."""
        take, policy = self.written.take, self.written.at(kind.run_policy)
        if kind in (POD, POD_GROUP):
            return
        take(policy["suspend"])  # which is how a manifest waits for a queue
        if kind is not LEADER_WORKER_SET:
            self.time_limits += filter(None, [take(policy["activeDeadlineSeconds"])])
        if take(ttl := policy["ttlSecondsAfterFinished"]).value is not None:
            self.written.note(ttl.path, "Not carried over: the pods go when the job ends, and its logs stay.")
        if gang := take(policy["schedulingPolicy"]):
            self.queues += filter(None, [gang["queue"]])
            self.priorities += filter(None, [gang["priorityClass"]])
            self.written.note(gang.path, PLACED_BY_FAIRWAY)
        if kind is VOLCANO_JOB:
            self.queues += filter(None, [take(policy["queue"])])
            self._take_scheduler(policy)
            for holder in (policy, *(task["partitionPolicy"] for task in policy["tasks"].entries())):
                network = take(holder["networkTopology"])
                if level := network["highestTierName"].text() or network["highestTierAllowed"].count(0):
                    self.topologies.append(TopologyRequest(network, level, network["mode"].text() != "soft"))

    def take_pod_fields(self, spec: Field) -> None:
        """Takes a pod's priority, its scheduler, and the gates of a queue or of a provider's topology scheduler."""
        self._take_scheduler(spec)
        gates = spec["schedulingGates"].entries()
        if gates and all(re.fullmatch(PLACEMENT_GATE, gate["name"].text()) for gate in gates):
            self.written.note(self.written.take(spec["schedulingGates"]).path, PLACED_BY_FAIRWAY)

    def take_pod_affinity(self, template: Field, pools: Sequence[Pool]) -> None:
        """Takes a required affinity of pods for one another, if a topology level or every pool's selector gives it."""
        affinity, labels = template["spec"]["affinity"]["podAffinity"], template["metadata"]["labels"].mapping()
        levels = {entry["label"] for entry in pools[0].cluster.topology}
        terms = affinity[REQUIRED].entries()
        keys = [term["topologyKey"].text() for term in terms]
        if not terms or not all(_selects_itself(term, labels) for term in terms):
            return
        if all(key in levels or all(key in pool.selector for pool in pools) for key in keys):
            self.written.take(affinity[REQUIRED])
            for term, key in zip(terms, keys, strict=True):
                if key in levels:
                    self.topologies.append(TopologyRequest(term, key, required=True))
                else:
                    self.written.note(term.path, f"The nodes of each pool have one {key}.", is_left_out=False)

    def pool(self, team_pools: Sequence[Pool], *, is_overridden: bool) -> str:
        """Returns the name of the team's pool that a queue's name picks, or "" if none does."""
        choices = {name: pool.name for pool in team_pools for name in (kueue.local_queue_name(pool.name), pool.name)}
        return self._choose(self.queues, "pool", {} if is_overridden else choices, is_overridden)

    def tier(self, allowed: Sequence[Tier], cluster: Cluster, *, is_overridden: bool) -> str:
        """Returns the tier that Fairway's own label names, or else the allowed one that a priority class picks."""
        owner, is_overridden = cluster.uid.hex, is_overridden or bool(self.tiers)
        choices = {name: tier.name for tier in allowed for name in (names.tier_name(owner, tier.name), tier.name)}
        picked = self._choose(self.priorities, "tier", {} if is_overridden else choices, is_overridden)
        return self.tiers[0].text() if self.tiers else picked

    def time_limit(self) -> Field | None:
        """Returns the shortest of the object's time limits."""
        for limit in self.time_limits:
            if not re.fullmatch("[0-9]{1,10}", str(limit.value)):
                raise limit.error("This must be a whole number of seconds.")
        return min(self.time_limits, key=lambda limit: int(limit.value), default=None)

    def topology(self, cluster: Cluster) -> TopologyRequest | None:
        """Returns the request that satisfies all the others, with the name of one of the cluster's levels."""
        known: list[TopologyRequest] = []
        for asked in self.topologies:
            if level := _find_level(asked.level, cluster):
                known.append(TopologyRequest(asked.source, level, asked.required))
                continue
            levels = ", ".join(f"{entry['level']} ({entry['label']})" for entry in cluster.topology) or "none"
            problem = f"{str(asked.level)[:317]} is not a level of {cluster}, whose levels are: {levels}."
            if asked.required:
                raise asked.source.error(problem)
            self.written.note(asked.source.path, f"Not carried over: {problem}")
        if not known:
            return None
        chosen = max(known, key=lambda each: (each.required, cluster.levels.index(str(each.level))))
        for asked in known:
            text = f"The whole job {'stays in' if chosen.required else 'prefers'} one {chosen.level}."
            self.written.note(asked.source.path, text, is_left_out=False)
        return chosen

    def _classify(self, key: str, entry: Field, is_hard: bool) -> None:
        """Files one removed label or annotation under what it asks for, or adds a note that it is dropped."""
        if key in QUEUE_KEYS:
            self.queues.append(entry)
        elif key in PRIORITY_KEYS:
            self.priorities.append(entry)
        elif key == names.TIER:
            self.tiers.append(entry)
        elif key == TIME_LIMIT:
            self.time_limits.append(entry)
        elif key in TOPOLOGY_KEYS:
            self.topologies.append(TopologyRequest(entry, entry.text(), TOPOLOGY_KEYS[key]))
        elif key == VOLCANO_TIER:
            tier = entry.text()
            self.topologies.append(
                TopologyRequest(entry, int(tier) if re.fullmatch("[0-9]{1,9}", tier) else tier, is_hard)
            )
        elif names.PREFIX in key:
            raise entry.error(f"{key[:317]} is reserved: Fairway sets it.")
        elif key != VOLCANO_MODE and not re.fullmatch(JOB_CONTROLLER, key):
            self.written.note(entry.path, PLACED_BY_FAIRWAY, is_left_out=not _is_label(entry))

    def _take_scheduler(self, spec: Field) -> None:
        """Removes a spec's scheduler name and priority, and keeps its priority class to pick a tier."""
        take = self.written.take
        self.priorities += filter(None, [take(spec["priorityClassName"])])
        by_tier = "Not carried over: a job's priority comes from its tier."
        for name, text in (("schedulerName", PLACED_BY_FAIRWAY), ("priority", by_tier), ("preemptionPolicy", by_tier)):
            if (taken := take(spec[name])) and taken.value not in SERVER_DEFAULTS:
                self.written.note(taken.path, text)

    def _choose(self, asked: Sequence[Field], noun: str, choices: dict[str, str], is_overridden: bool) -> str:
        """Returns the first choice that one of these fields names, and says what became of each field."""
        chosen = next((choices[each.text()] for each in asked if each.text() in choices), "")
        for each in asked:
            if chosen and choices.get(each.text()) == chosen:
                self.written.note(each.path, f"It picks the {noun} {chosen}.", is_left_out=False)
                continue
            why = f"another {noun} is named" if chosen or is_overridden else f"the team has no {noun} of that name"
            self.written.note(each.path, f"Not carried over: {why}.", is_left_out=not _is_label(each))
        return chosen


def _is_label(entry: Field) -> bool:
    """Returns whether the entry is a label.

    A label for another queue changes nothing in a pod, so even `strict` allows it.
    """
    return entry.path[-2:-1] == ("labels",)


def _selects_itself(term: Field, labels: Manifest) -> bool:
    """Returns whether a pod affinity term selects the pods that have these labels."""
    try:
        return bool(term["labelSelector"]) and selects(term["labelSelector"].mapping(), labels)
    except (AttributeError, KeyError, TypeError):  # the check of the template, which comes next, names the field
        return False


def _find_level(asked: str | int, cluster: Cluster) -> str:
    """Returns the cluster's topology level that has this name, node label or Volcano tier, or "" if none has."""
    if isinstance(asked, int):
        return cluster.levels[-asked] if 0 < asked <= len(cluster.levels) else ""
    return next((entry["level"] for entry in cluster.topology if asked in (entry["level"], entry["label"])), "")
