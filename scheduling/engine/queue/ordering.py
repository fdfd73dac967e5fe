"""The order of the queue: by fair share down the tenant tree and, in a team, by tier, a lead's order, size and age.

For its first hours of waiting a job lets smaller ones overtake it, since its GPUs could start up to eight of them.
"""

from collections.abc import Callable, Iterable, Iterator
from heapq import heappop, heappush, heapreplace

from scheduling.engine.resources import Resources
from scheduling.engine.state.quota import Account
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.tuning import MAX_TREE_DEPTH
from scheduling.engine.types import Job

Ranks = tuple[float, ...]  # the lowest is first


def share(account: Account, total: Resources) -> float:
    """Returns a tenant's fair-share value in a pool. The tenant with the lowest goes first.

    It is the fraction of the pool that the tenant borrows now, in its dominant resource, plus the fraction that it has
    borrowed lately, divided by its weight.
    """
    if not total.gpus:
        return 0
    dominant = max(account.used / total.gpus, account.cpu / (total.cpu or 1), account.memory / (total.memory or 1))
    guaranteed = account.guaranteed / total.gpus
    recent = account.quota.past_use / total.gpus
    return (max(0, dominant - guaranteed) + max(0, recent - guaranteed)) / account.quota.weight


def team_shares(snapshot: Snapshot, job: Job, pool: str) -> Ranks:
    """Returns the shares of the tenants above a job, from the top department down to its team, as a sort key."""
    total = snapshot.pool_states[pool].quota_pool_total
    shares = [share(account, total) for account in snapshot.ledger.account(job, pool).path]
    return *shares, *[0] * (MAX_TREE_DEPTH - len(shares))


def head(queue: list[Job], now: float) -> Job | None:
    """Returns the oldest of these jobs of one shape that is not backing off."""
    for job in queue:
        if job.not_before is None or job.not_before <= now:
            return job
    return None


def turns(snapshot: Snapshot, pool: str, now: float, eligible: Callable[[Job], bool]) -> Iterator[Job]:
    """Yields the eligible jobs that accept this pool, in queue order. The caller may admit each before the next."""
    by_team = filter(None, snapshot.team_heads[pool].values())
    return in_fair_order(TeamQueue(snapshot, pool, now, heads, eligible) for heads in by_team)


class TeamQueue:
    """One team's eligible jobs in one pool, with one job of each shape at a time. It is sorted lazily.

    When a job is left waiting, the other jobs of its shape are skipped, and jobs of other shapes still get their turns.
    """

    def __init__(
        self, snapshot: Snapshot, pool: str, now: float, heads: list[Job], eligible: Callable[[Job], bool]
    ) -> None:
        """`heads` has the oldest job of each shape, in order of seniority."""
        self.snapshot, self.pool, self.now, self.eligible = snapshot, pool, now, eligible
        self.team = heads[0].tenant
        self.pool_state, self.account = snapshot.pool_states[pool], snapshot.ledger.accounts[pool][self.team]
        self.unread = heads[::-1]
        self.heap: list[tuple[Ranks, Job]] = []
        self._is_bounded: bool | None = None
        self._skip_the_ineligible()

    def first(self) -> Job | None:
        """Returns the job whose turn is next, without removing it."""
        unread, heap = self.unread, self.heap
        # Read jobs until the heap's first is certain to be next. Unread jobs are in order of seniority.
        while unread and not (heap and heap[0][0] < _best_possible_key(unread[-1])):
            job: Job | None = unread.pop()
            if job and job.not_before is not None and job.not_before > self.now:
                job = head(self.snapshot.queue_of(job), self.now)
            if job:
                heappush(heap, (self._sort_key(job), job))
        return heap[0][1] if heap else None

    def take(self) -> Job | None:
        """Removes and returns the first job.

        Returns None if it is no longer eligible, as the team's rank then changes.
        """
        if (first := self.first()) and self.eligible(first):
            return heappop(self.heap)[1]
        self._skip_the_ineligible()
        return None

    def end_turn(self, job: Job) -> bool:
        """Ends a job's turn, and returns whether it was admitted. If so, the next job of its shape is queued."""
        if job.id in self.snapshot.waiting:
            return False
        if following := head(self.snapshot.queue_of(job), self.now):
            self.push(following)
        return True

    def push(self, job: Job) -> None:
        heappush(self.heap, (self._sort_key(job), job))

    def on_skip(self, job: Job) -> None:
        """A hook for subclasses, called for each job that is skipped as ineligible."""

    def rank(self) -> Ranks | None:
        """Returns the team's rank among its sibling tenants, or None once it has no job left."""
        if (job := self.first()) is None:
            return None
        department_borrows = not self.snapshot.ledger.within_department_guarantee(job, self.pool)
        shares = share(self.account, self.pool_state.quota_pool_total), *[0] * (MAX_TREE_DEPTH - len(self.account.path))
        (_, _, size_class, *_), _ = self.heap[0]
        return department_borrows, size_class, *shares, job.tie_break, job.submitted_at, job.id

    def _skip_the_ineligible(self) -> None:
        while (job := self.first()) and not self.eligible(job):
            heappop(self.heap)
            self.on_skip(job)

    def _sort_key(self, job: Job) -> Ranks:
        """Returns the job's sort key within its team."""
        return -job.tier.priority, -job.precedence, self._size_class(job), job.submitted_at, job.tie_break, job.id

    def _size_class(self, job: Job) -> int:
        """Returns the size by which the job is ordered: its GPUs, up to one node's, or 1 once it is starving."""
        widest, tuning = self.pool_state.max_node_gpus, self.snapshot.tuning
        threshold = self.pool_state.pool.starvation_threshold
        # Quota may have been reserved for a gang, and a smaller job must not take it at the last moment.
        if job.total_gpus > widest:
            if self._is_bounded is None:
                self._is_bounded = self.snapshot.ledger.is_bounded(job, self.pool)
            threshold = min(threshold, tuning.gang_starvation_threshold) if self._is_bounded else threshold
        return (min(job.total_gpus, widest) or 1) if job.queued_at > self.now - threshold else 1


def _best_possible_key(job: Job) -> Ranks:
    """Returns the sort key that the job would have in the smallest size class, which is quick to compute."""
    priority, precedence, submitted_at, tie_break, job_id = job.seniority
    return priority, precedence, 1, submitted_at, tie_break, job_id


class _Department:
    """The queues of the tenants below a department, as a heap.

    Its rank is that of its first member, with its own share inserted before the member's.
    """

    def __init__(self, account: Account, total: Resources) -> None:
        self.account, self.total = account, total
        self.members: list[tuple[Ranks, TeamQueue | _Department]] = []  # a heap

    def rank(self) -> Ranks | None:
        if not self.members:
            return None
        (department_borrows, size_class, *rest), _ = self.members[0]
        return department_borrows, size_class, share(self.account, self.total), *rest

    def rerank_first(self, rank: Ranks | None) -> None:
        if rank is None:
            heappop(self.members)
        else:
            heapreplace(self.members, (rank, self.members[0][1]))


def in_fair_order(team_queues: Iterable[TeamQueue]) -> Iterator[Job]:
    """Yields the jobs of these teams in fair-share order, re-ranking the tree after each that the caller admits."""
    if not (queues := [queue for queue in team_queues if queue.first()]):
        return
    root, has_admitted = _tree_of(queues), False
    while root.members:
        path = [root]
        while isinstance(queue := path[-1].members[0][1], _Department):
            path.append(queue)
        # A rank that relied on a department's guarantee is computed again, since another team's admission may have used
        # that guarantee up.
        queued_rank, _ = path[-1].members[0]
        department_borrows = queued_rank[0]
        rank = queue.rank() if has_admitted and not department_borrows else queued_rank
        if rank is not None and rank <= queued_rank:
            if job := queue.take():
                yield job
                has_admitted |= queue.end_turn(job)
            rank = queue.rank()
        for department in reversed(path[1:]):
            department.rerank_first(rank)
            rank = department.rank()
        root.rerank_first(rank)


def _tree_of(queues: list[TeamQueue]) -> _Department:
    """Arranges the teams' queues under their departments, and returns the root."""
    total, top = queues[0].pool_state.quota_pool_total, queues[0].snapshot.ledger.roots[queues[0].pool]
    departments = {top: _Department(top, total)}
    level: list[TeamQueue | _Department] = []
    for depth in range(max(len(queue.account.path) for queue in queues), 0, -1):
        members, level = [*level, *(queue for queue in queues if len(queue.account.path) == depth)], []
        for member in members:
            if (rank := member.rank()) and (parent := member.account.parent):
                if parent not in departments:
                    departments[parent] = _Department(parent, total)
                    level.append(departments[parent])
                heappush(departments[parent].members, (rank, member))
    return departments[top]
