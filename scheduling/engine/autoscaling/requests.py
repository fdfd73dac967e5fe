"""Decides which waiting jobs a pool should add nodes for and how many, and explains why not for the others."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import ceil

from scheduling.engine.autoscaling.sizing import fill, new_hosts_for, workers_of
from scheduling.engine.explain.reasons import quota_reason
from scheduling.engine.explain.wording import Reason, role_suffix
from scheduling.engine.placement.domains import Assignment
from scheduling.engine.placement.fit import needed_until, place
from scheduling.engine.queue.admission import Admission
from scheduling.engine.queue.budget import Budget
from scheduling.engine.queue.ordering import turns
from scheduling.engine.state.hosts import Host
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.tuning import TURN_WORK
from scheduling.engine.types import Job, Node, PodSet


@dataclass(frozen=True, slots=True)
class ScalablePool:
    """The autoscaling settings and the present size of one pool."""

    node: Node | None  # a node as the autoscaler would add it; None if unknown
    gpus: int  # its present GPUs, in or out of service
    most_gpus: int
    after: float  # how long a job waits before nodes are requested for it


@dataclass(frozen=True, slots=True)
class ScaleUpRequest:
    """A request for room for a whole gang. An autoscaler fills free capacity first, and adds only what is missing."""

    job: int
    pool: str
    nodes: int
    counts_on: tuple[str, ...] = ()  # for each worker that fits on the pool's nodes already, its node
    arrived: tuple[str, ...] = ()  # the new nodes that have joined so far


@dataclass(frozen=True, slots=True)
class Backoff:
    """A back-off after a failed request. Until it ends, the team may only request fewer nodes than failed."""

    tenant: str
    pool: str
    nodes: int
    until: float


@dataclass(frozen=True, slots=True)
class ScalingState:
    """The autoscaling state that a snapshot does not hold."""

    pools: Mapping[str, ScalablePool]  # those that may grow
    requests: Sequence[ScaleUpRequest] = ()  # still open
    backoffs: Sequence[Backoff] = ()
    idle: Collection[int] = field(default_factory=frozenset)  # running jobs that have been warned for idling


ScaleUpResult = ScaleUpRequest | Reason | None  # None: the job does not lack GPUs in a pool that can grow


def scale_ups(snapshot: Snapshot, scaling: ScalingState, now: float) -> list[ScaleUpRequest]:
    """Returns the requests to make now. The snapshot is left as it was."""
    return [
        result for result in evaluate_scale_ups(snapshot, scaling, now).values() if isinstance(result, ScaleUpRequest)
    ]


def evaluate_scale_ups(
    snapshot: Snapshot, scaling: ScalingState, now: float, also: Iterable[Job] = ()
) -> dict[int, ScaleUpResult]:
    """Returns a request or a reason for each job that is due, and for each job in `also` as if it were next."""
    with snapshot.trial():
        planner = _ScaleUpPlanner(snapshot, scaling, now)
        found = planner.evaluate_due_jobs()
        by_shape = {}
        for job in also:
            if job.id not in found and job.id in snapshot.waiting:
                if (key := (job.tenant, job.shape)) not in by_shape:
                    by_shape[key] = planner.evaluate(job, job.pools, commit=False)
                found[job.id] = by_shape[key]
        return found


def nodes_missing(snapshot: Snapshot, job: Job, request: ScaleUpRequest, node: Node, now: float) -> int:
    """Returns how many nodes an open request would need now, including those that have arrived for it."""
    _, left = _in_free_room(snapshot, job, request.pool, now, request.arrived)
    new = new_hosts_for(left, node)
    return len(left) if new is None else len(new)


def _in_free_room(
    snapshot: Snapshot, job: Job, pool: str, now: float, avoid: Collection[str], *, only_cpu_nodes: bool = False
) -> tuple[Assignment, list[PodSet]]:
    """Returns the job's workers that fit on existing nodes, by host, and the workers that are left over."""
    until, placed = needed_until(job, now, snapshot.tuning), Assignment()
    own = () if only_cpu_nodes else snapshot.pool_states[pool].schedulable
    has_cpu_workers = job.gpu_workers < job.workers
    hosts = [
        host
        for host in (*snapshot.cpu_nodes.schedulable, *own)
        if (host.free_gpus > 0 or has_cpu_workers) and host.name not in avoid and host.is_open(now, until)
    ]
    return placed, fill(placed, hosts, workers_of(job, pool))


class _ScaleUpPlanner:
    """Evaluates waiting jobs for scale-ups, inside a trial.

    Each job that gets a request leaves the queue and is charged, so that quota holds for all of them together.
    """

    def __init__(self, snapshot: Snapshot, scaling: ScalingState, now: float) -> None:
        self.snapshot, self.scaling, self.now = snapshot, scaling, now
        self.admissions = {pool: Admission(snapshot, pool, now) for pool in scaling.pools}
        self.gpus = {pool: each.gpus for pool, each in scaling.pools.items()}  # including requested nodes
        # By pool, the hosts that have been requested, with the workers that will run on them.
        self.pending_nodes: dict[str, Assignment] = {pool: {} for pool in scaling.pools}
        self.booked_nodes: set[str] = set()
        self.placed_after_idle: list[tuple[Job, str, tuple[str, ...]]] = []
        for request in scaling.requests:
            if (job := snapshot.waiting.get(request.job)) and (pool := scaling.pools.get(request.pool)) and pool.node:
                self._count(job, request, pool.node)

    def evaluate_due_jobs(self) -> dict[int, ScaleUpResult]:
        """Evaluates the jobs that are due in queue order, guaranteed ones first. Teams share a budget for refusals."""
        found: dict[int, ScaleUpResult] = {}
        for guaranteed_only in (True, False):
            for pool, admission in self.admissions.items():

                def is_eligible(
                    job: Job, there: Admission = admission, guaranteed_only: bool = guaranteed_only
                ) -> bool:
                    is_due = self._is_due(job, there.pool) and (not guaranteed_only or there.is_within_guarantee(job))
                    return is_due and not self.snapshot.ledger.violation(job, there.pool)

                teams = sum(map(bool, self.snapshot.team_heads[pool].values()))
                refusals = Budget(self.snapshot.tuning.search_work, teams)
                for job in turns(self.snapshot, pool, self.now, is_eligible):
                    if refusals.allows(job.tenant):
                        before = self.snapshot.work
                        found[job.id] = self.evaluate(job, [p for p in job.pools if self._is_due(job, p)], commit=True)
                        if job.id in self.snapshot.waiting:
                            refusals.spend(job.tenant, TURN_WORK + self.snapshot.work - before)
        return found

    def evaluate(self, job: Job, pools: Iterable[str], *, commit: bool) -> ScaleUpResult:
        """Returns a request in the first of these pools that can grow for the job, or else the first refusal."""
        snapshot = self.snapshot
        allowed = [pool for pool in job.pools if not snapshot.ledger.violation(job, pool)]
        if not job.total_gpus or any(place(snapshot, job, pool, self.now) for pool in allowed):
            return None  # It needs no GPUs or fits already, so an autoscaler would add nothing.
        if self._fits_after_idle_jobs(job, allowed, commit):
            return Reason("idle_jobs", "No nodes are requested, as stopping idle jobs will make the room.")
        refusal = None
        for pool in (pool for pool in pools if pool in self.scaling.pools):
            result = self._in_pool(job, pool, commit)
            if isinstance(result, ScaleUpRequest) or result.code == "scaling_up":
                return result
            refusal = refusal or result
        return refusal

    def _is_due(self, job: Job, pool: str) -> bool:
        scalable = self.scaling.pools.get(pool)
        return scalable is not None and self.now - max(job.queued_at, job.not_before or job.queued_at) >= scalable.after

    def _in_pool(self, job: Job, pool: str, commit: bool) -> ScaleUpRequest | Reason:
        scalable = self.scaling.pools[pool]
        if (node := scalable.node) is None:
            return Reason("no_node_shape", f"{pool} cannot grow until an admin gives the shape of its nodes.")
        if violation := self.snapshot.ledger.violation(_as_charged(job, node), pool):
            return quota_reason(violation, pool)
        if not Host(node, 0).is_open(self.now, needed_until(job, self.now, self.snapshot.tuning)):
            return Reason("nodes_closed", f"No nodes are requested, as maintenance would close new ones in {pool} too.")
        request = self._request(job, pool, node)
        if isinstance(request, Reason) and request.code == "unfit_nodes":
            return request
        if self._fits_pending_nodes(job, pool, node, commit):
            return Reason("scaling_up", f"It fits on the nodes that have already been requested for {pool}.")
        if isinstance(request, Reason):
            return request
        if refusal := self._refusal(job, request, scalable.most_gpus, node):
            return refusal
        if commit:
            self._count(job, request, node)
        return request

    def _request(self, job: Job, pool: str, node: Node) -> ScaleUpRequest | Reason:
        """Returns the request for the nodes that the job is short of, or why new nodes would not help it."""
        placed, left = _in_free_room(self.snapshot, job, pool, self.now, self.booked_nodes)
        is_only_scattered = not left
        if job.required:  # free room and new nodes cannot be promised to share a domain
            placed, left = {}, self._needing_the_pool(job, pool)
        elif not left:  # it fits by capacity but cannot be placed, so request a node for one worker
            left = [next(workers for host, workers in reversed(placed.items()) if host.total_gpus).pop()]
        if (new := new_hosts_for(left, node)) is None:
            unfit = next(pods for pods in left if new_hosts_for([pods], node) is None)
            return Reason(
                "unfit_nodes", f"A worker{role_suffix(job, unfit)} would not fit on the nodes that {pool} can add."
            )
        if job.required and (is_only_scattered or _with_gpus(new) > 1):
            level = self.snapshot.levels[job.level or 0]
            return Reason("no_domain", f"No nodes are requested, as new ones cannot be promised to share one {level}.")
        counts_on = tuple(host.name for host, workers in placed.items() if host.total_gpus for _ in workers)
        return ScaleUpRequest(job.id, pool, len(new), counts_on)

    def _needing_the_pool(self, job: Job, pool: str) -> list[PodSet]:
        """Returns the job's workers, except those that fit on nodes without GPUs."""
        return _in_free_room(self.snapshot, job, pool, self.now, (), only_cpu_nodes=True)[1]

    def _refusal(self, job: Job, request: ScaleUpRequest, most: int, node: Node) -> Reason | None:
        """Returns why the request may not be made: the pool's maximum, a back-off or a reservation."""
        pool, wanted, has = request.pool, request.nodes * node.capacity.gpus, self.gpus[request.pool]
        if has + wanted > most:
            text = f"{pool} has or awaits {has} GPUs, and {wanted} more would pass its maximum of {most}."
            figures = {"gpus": has, "more": wanted, "maximum": most}
            return Reason("at_maximum", f"No nodes are requested: {text}", figures)
        for each in self.scaling.backoffs:
            if (each.tenant, each.pool) == (job.tenant, pool) and each.nodes <= request.nodes and each.until > self.now:
                minutes = ceil((each.until - self.now) / 60)
                text = f"The team's last request for nodes came to nothing, and the next is made in {minutes} min."
                return Reason("resting", text, {"minutes": minutes})
        reserved = self.admissions[pool].blocking_node_reservation(job) if request.counts_on else None
        if reserved and not {host.name for host in reserved.hosts}.isdisjoint(request.counts_on):
            return Reason("room_reserved", "No nodes are requested while room that it also needs is reserved.")
        return None

    def _count(self, job: Job, request: ScaleUpRequest, node: Node) -> None:
        """Counts a request's nodes as pending, with the job's workers on them."""
        self.gpus[request.pool] += (request.nodes - len(request.arrived)) * node.capacity.gpus
        self.booked_nodes.update(request.counts_on, request.arrived)
        new: Assignment = {Host(node, order): [] for order in range(request.nodes)}
        # Which of its workers the free room takes is not recorded, so the largest are taken to need the new nodes.
        workers = self._needing_the_pool(job, request.pool)
        fill(new, list(new), workers[: max(0, len(workers) - len(request.counts_on))])
        self.pending_nodes[request.pool] |= new
        self._dequeue_and_charge(_as_charged(job, node), job, request.pool)

    def _fits_pending_nodes(self, job: Job, pool: str, node: Node, commit: bool) -> bool:
        before = self.pending_nodes[pool]
        after = {host: list(workers) for host, workers in before.items()}
        if not before or fill(after, list(after), self._needing_the_pool(job, pool)):
            return False
        if job.required and _with_gpus({host: after[host][len(before[host]) :] for host in before}) > 1:
            return False
        if commit:
            self.pending_nodes[pool] = after
            self._dequeue_and_charge(_as_charged(job, node), job, pool)
        return True

    def _fits_after_idle_jobs(self, job: Job, pools: Iterable[str], commit: bool) -> bool:
        """Returns whether the job fits once the idle jobs have been stopped.

        Their GPUs are counted for one job only.
        """
        snapshot = self.snapshot
        idle = [run for job_id in sorted(self.scaling.idle) if (run := snapshot.runs.get(job_id))]
        for pool in pools if idle else ():
            with snapshot.trial():
                for run in idle:
                    snapshot.remove_run(run)
                for earlier in self.placed_after_idle:
                    snapshot.occupy(*earlier)
                nodes = place(snapshot, job, pool, self.now)
            if nodes and commit:
                self.placed_after_idle.append((job, pool, nodes))
                self._dequeue_and_charge(job, job, pool)
            if nodes:
                return True
        return False

    def _dequeue_and_charge(self, charged: Job, job: Job, pool: str) -> None:
        self.snapshot.dequeue(job)
        self.snapshot.charge(charged, pool)


def _with_gpus(assignment: Assignment) -> int:
    """Counts the hosts that have a worker with GPUs."""
    return sum(any(pods.gpus for pods in workers) for workers in assignment.values())


def _as_charged(job: Job, node: Node) -> Job:
    """Returns the job with its exclusive workers as large as the node, as a pool with no nodes would charge nothing."""
    if not job.exclusive:
        return job
    whole = {"gpus": node.capacity.gpus}
    roles = {
        pool: tuple(replace(role, resources=role.resources | whole) if role.resources.gpus else role for role in roles)
        for pool, roles in job.roles.items()
    }
    return replace(job, exclusive=False, roles=roles)
