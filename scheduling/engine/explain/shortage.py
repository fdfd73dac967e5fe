"""Explains why a job does not fit in free capacity: which resource is short, and for which role."""

from collections import Counter
from dataclasses import replace

from scheduling.engine.explain.wording import (
    Reason,
    field_of,
    has_roles,
    join_words,
    pluralize,
    resource_field,
    role_suffix,
)
from scheduling.engine.placement.domains import with_gpus
from scheduling.engine.placement.fit import needed_until
from scheduling.engine.state.hosts import Host, ZonedHost
from scheduling.engine.state.pools import PoolState
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.types import Closure, Job, PodSet

NAMES = {"cpu": "CPU", "pods": "pod slots"}
CODES = {"cpu": "cpu_or_memory", "memory": "cpu_or_memory", "pods": "pod_slots"}


def shortage_reason(snapshot: Snapshot, pool_state: PoolState, job: Job, now: float) -> Reason:
    """Returns the reason of a job that quota allows, but that does not fit in the pool's free capacity."""
    if job.total_gpus and not pool_state.hosts and pool_state.pool.flavor_of:
        text = f"No node of {pool_state.quota_pool} offers {pool_state.pool.noun}s now."
        return Reason("no_layout", f"{text} {_layout_note(snapshot, pool_state)}")
    if not (pool_state.hosts or (snapshot.cpu_nodes.hosts and not job.total_gpus)):
        return Reason("no_nodes", f"No node of {pool_state.name} has been found yet.")
    snapshot.work += (len(job.pod_sets(pool_state.name)) - 1) * len(pool_state.hosts)  # a scan for each further role
    reason = _Shortage(snapshot, pool_state, job, now).reason()
    if reason.code == "nodes_closed" or not job.total_gpus:
        return reason
    return replace(reason, text=f"{reason.text} {_guarantee_note(snapshot, pool_state, job)}")


def layout_shortage(snapshot: Snapshot, pool_state: PoolState, job: Job) -> str | None:
    """Returns an explanation if the job is too large only for the pool's present MIG layouts, or None."""
    for pods in with_gpus(job.pod_sets(pool_state.name)):
        if pods.count <= pool_state.slots_when_empty(pods):
            continue
        hosts = [host for host in pool_state.hosts.values() if host.is_among(pods.shape.nodes)]
        slot_count = sum(host.total_gpus // pods.gpus for host in hosts)
        uncut = sum((host.total_gpus + host.node.split) // pods.gpus for host in hosts)
        if slot_count < pods.count and (pool_state.pool.flavor_of or pods.count <= uncut):
            noun = pool_state.pool.noun if pool_state.pool.flavor_of else "whole GPU"
            each = f"one {noun}" if pods.gpus == 1 else pluralize(pods.gpus, noun)
            needs = f"It needs {pluralize(pods.count, 'worker')}{role_suffix(job, pods)} with {each}"
            holds = f"the present layouts of {pool_state.quota_pool} hold {slot_count}"
            return f"{needs}, and {holds}. {_layout_note(snapshot, pool_state)}"
    return None


def _layout_note(snapshot: Snapshot, pool_state: PoolState) -> str:
    hosts = snapshot.pool_states[pool_state.quota_pool].hosts.values()
    if changing := [host.name for host in hosts if host.node.closure is Closure.LAYOUT]:
        return f"A layout change has reached {join_words(changing)}, and is not done yet."
    return "An admin can change a node's layout."


def _guarantee_note(snapshot: Snapshot, pool_state: PoolState, job: Job) -> str:
    """Returns a sentence on whether the job is inside its guarantee or has to borrow."""
    if snapshot.ledger.within_guarantee(job, pool_state.name):
        goal = f"one {snapshot.levels[job.level]}" if job.required and job.level is not None else "a place"
        return f"It is inside the guarantee, but no jobs that may be stopped or moved would free {goal} for it."
    team = snapshot.ledger.account(job, pool_state.name)
    if not snapshot.ledger.covers_requests(job, pool_state.name):
        guarantee = pluralize(team.guaranteed, "GPU")
        return f"It has to borrow: with it, {job.tenant} would hold more CPU or memory than the share of {guarantee}."
    text = f"It has to borrow: {job.tenant} holds {pluralize(team.used, 'GPU')} and is guaranteed {team.guaranteed}"
    is_cut = team.guaranteed < team.quota.guaranteed
    return f"{text}, down from {team.quota.guaranteed} while the pool is short." if is_cut else f"{text}."


class _Shortage:
    """Finds which resource keeps one job from the free capacity of one pool."""

    def __init__(self, snapshot: Snapshot, pool_state: PoolState, job: Job, now: float) -> None:
        self.levels, self.pool_state, self.job = snapshot.levels, pool_state, job
        self.now, self.until = now, needed_until(job, now, snapshot.tuning)
        with_room = (h for h in pool_state.under_maintenance if h.free_gpus > 0 and h.node.schedulable)
        # Only GPUs on nodes that are open to the job count.
        self.free_gpus = pool_state.free_gpus - sum(
            host.free_gpus for host in with_room if not host.is_open(now, self.until)
        )
        self.free = f"{pluralize(self.free_gpus, pool_state.pool.noun)} {'is' if self.free_gpus == 1 else 'are'} free"

    def reason(self) -> Reason:
        """Returns the reason of the first role that would not fit even alone, or else of the roles together."""
        job, pool_state = self.job, self.pool_state
        if self.free_gpus < job.total_gpus:
            wanted = pluralize(job.total_gpus, pool_state.pool.noun)
            text = f"It needs {wanted}, and {pool_state.quota_pool} has {self.free_gpus} free."
            return Reason("capacity", text, {"wanted": job.total_gpus, "free": self.free_gpus})
        hosts = [host for host in pool_state.schedulable if host.free_gpus > 0 and host.is_open(self.now, self.until)]
        for pods in job.pod_sets(pool_state.name):
            if reason := self._with_gpus(pods, hosts) if pods.gpus else self._without_gpus(pods):
                return reason
        return self._together()

    def _usable(self, pods: PodSet, hosts: list[Host]) -> list[Host]:
        return [host for host in hosts if host.is_usable(pods, self.now, self.until)]

    def _with_gpus(self, pods: PodSet, with_free_gpus: list[Host]) -> Reason | None:
        job, pool_state, role = self.job, self.pool_state, role_suffix(self.job, pods)
        wanted, free = pods.count * pods.gpus, self.free_gpus
        if reason := self._short_of_locality(pods, with_free_gpus):
            return reason
        hosts = self._usable(pods, with_free_gpus)
        if (
            ruled_out := sum(host.free_gpus for host in with_free_gpus if not host.is_among(pods.shape.nodes))
        ) > free - wanted:
            text = (
                f"{self.free}, but {ruled_out} are on nodes that the node selector, affinity or volumes{role} rule out."
            )
            figures = {"wanted": wanted, "free": free, "ruled_out": ruled_out}
            return Reason("node_selector", text, figures, field_of(job, pods, "node_selector"))
        if (closed := free - sum(host.free_gpus for host in hosts)) > free - wanted:
            kinds = "ruled out by its selectors, tainted" if ruled_out else "tainted"
            text = f"{self.free}, but {closed} are on nodes that are {kinds} or lack a label or layout that it needs."
            return Reason("nodes_closed", text, {"wanted": wanted, "free": free, "closed": closed})
        slot_count = sum(host.slots(pods) for host in hosts)
        figures = {"workers": pods.count, "free": free, "places": slot_count}
        if slot_count >= pods.count:
            return self._short_in_one_domain(pods, hosts, figures)
        if (
            pool_state.pool.flavor_of
            and pool_state.pool.one_tenant_per_node
            and any(host.runs for host in hosts)
            and not slot_count
        ):
            text = f"{self.free}, but on nodes that are busy with another team, or short of CPU or memory."
            return Reason("other_team", text, figures)
        by_gpus = {host: host.free_gpus // pods.gpus for host in hosts}
        if not pods.exclusive and sum(by_gpus.values()) >= pods.count:
            return self._short_of_resources(pods, by_gpus, f"{self.free}, but their nodes", figures)
        most = max(host.free_gpus for host in hosts)
        if most < pods.gpus:
            short = f"at most {most} on one node" + (f", and a worker{role} needs {pods.gpus}" if role else "")
        else:
            short = (
                f"they make {slot_count} of the {pods.count} places {f'that role {pods.name}' if role else 'it'} needs"
            )
        return Reason("fragmented", f"{self.free}, but {short}.", figures | {"most_on_node": most})

    def _without_gpus(self, pods: PodSet) -> Reason | None:
        hosts = self._usable(
            pods, [host for pool_state in self.pool_state.usable_pools(pods) for host in pool_state.schedulable]
        )
        if not hosts:
            role = role_suffix(self.job, pods)
            text = f"The nodes that workers{role} could use are out of service or due for maintenance."
            return Reason("nodes_closed", text, {"workers": pods.count})
        if (slot_count := sum(host.slots(pods) for host in hosts)) >= pods.count:
            return None
        figures = {"workers": pods.count, "places": slot_count}
        return self._short_of_resources(pods, dict.fromkeys(hosts, pods.count), "The nodes that it can use", figures)

    def _short_of_resources(self, pods: PodSet, most: dict[Host, int], nodes: str, figures: dict[str, int]) -> Reason:
        """Names the resources that are short. `most` has the workers that each host would otherwise hold."""
        asks = {name: amount for name, amount in (("cpu", pods.cpu), ("memory", pods.memory), *pods.extra) if amount}
        slot_count = {
            name: sum(min(fits, max(0, host.left(name)) // amount) for host, fits in most.items())
            for name, amount in (asks | {"pods": 1}).items()
        }
        if pods.max_per_node is not None and sum(min(fits, pods.max_per_node) for fits in most.values()) < pods.count:
            text = (
                f"{nodes} hold {figures['places']} of its {pods.count} workers{role_suffix(self.job, pods)}, as an "
                f"anti-affinity or a host port allows {pods.max_per_node} on a node."
            )
            return Reason("fragmented", text, figures)
        # If no one resource is short by itself, different nodes lack different resources.
        short = [name for name in slot_count if slot_count[name] < pods.count]
        short = short or [name for name in slot_count if slot_count[name] < sum(most.values())] or list(slot_count)
        fitting = f"{figures['places']} of its {pods.count} workers{role_suffix(self.job, pods)}"
        text = f"{nodes} have the {' and '.join(NAMES.get(name, name) for name in short)} for {fitting}."
        if "pods" in short:
            text += " A node runs no more pods than its kubelet's pod limit."
        field = None if short[0] == "pods" else resource_field(self.job, pods, short[0])
        return Reason(CODES.get(short[0], "resources"), text, figures, field)

    def _short_in_one_domain(self, pods: PodSet, hosts: list[Host], figures: dict[str, int]) -> Reason | None:
        if self.job.level is None or not self.job.required:
            return None
        domains: Counter[str] = Counter()
        for host in hosts:
            domains[host.path[self.job.level]] += host.slots(pods)
        if (most := max(domains.values())) >= pods.count:
            return None
        text = (
            f"There is room for {figures['places']} workers{role_suffix(self.job, pods)}, but for at most {most} of "
            f"its {pods.count} in one {self.levels[self.job.level]}."
        )
        return Reason("topology", text, figures | {"most_in_domain": most})

    def _short_of_locality(self, pods: PodSet, with_free_gpus: list[Host]) -> Reason | None:
        """Returns a reason if these workers would fit but for NUMA or PCIe locality."""
        job, pool_state = self.job, self.pool_state
        if not job.needs and pool_state.host_type is not ZonedHost:
            return None
        anywhere = next(
            each for each in replace(job, needs=frozenset()).pod_sets(pool_state.name) if each.name == pods.name
        )
        hosts = self._usable(anywhere, with_free_gpus)
        slot_count = sum(host.slots(pods) for host in hosts if host.suits(pods))
        if not slot_count < pods.count <= sum(Host.slots(host, pods) for host in hosts):
            return None
        what = f"{' and '.join(sorted(job.needs))} locality" if job.needs else "the zones that nodes keep workers to"
        who = f"that role {pods.name}" if has_roles(job) else "it"
        text = f"{self.free}, but with {what} they make {slot_count} of the {pods.count} places {who} needs."
        return Reason("inside_nodes", text, {"workers": pods.count, "free": self.free_gpus, "places": slot_count})

    def _together(self) -> Reason:
        job, figures = self.job, {"workers": self.job.workers, "free": self.free_gpus}
        if not has_roles(job):
            return Reason("fragmented", f"{self.free}, but not where it can have them.", figures)
        pod_sets = job.pod_sets(self.pool_state.name)
        if job.required and job.level is not None and len(with_gpus(pod_sets)) > 1:
            text = f"Each of its roles would fit alone, but not all together in one {self.levels[job.level]}."
            return Reason("topology", text, figures)
        return Reason(
            "fragmented", "Each of its roles would fit alone, but the free room does not hold them all.", figures
        )
