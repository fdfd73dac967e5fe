"""The order of the queue: by fair share down the tenant tree, and then within a team.

A team's jobs go by tier, a lead's order, their owners' recent use, size and age. For its first hours of waiting a job
lets smaller ones overtake it, since its GPUs could start up to eight of them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from heapq import heapify, heappop, heappush, heapreplace
from itertools import chain

from scheduling.engine.preemption.cost import starvation_threshold
from scheduling.engine.preemption.long_jobs import is_long_job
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


def turn_in_tier(snapshot: Snapshot, job: Job, pool: str) -> Ranks:
    """Returns the sort key among a team's jobs of one tier that no size or length of wait overrules."""
    return -job.precedence, snapshot.ledger.account(job, pool).recent_use(job.owner)


def has_earlier_turn(snapshot: Snapshot, job: Job, other: Job, pool: str) -> bool:
    """Returns whether a job goes before another of its team and tier, by a lead's order or its owner's recent use."""
    are_peers = job.tenant == other.tenant and job.tier.priority == other.tier.priority
    return are_peers and turn_in_tier(snapshot, job, pool) < turn_in_tier(snapshot, other, pool)


def with_teammates_in_turn(snapshot: Snapshot, jobs: list[Job], pool: str) -> list[Job]:
    """Returns the jobs with those of each team and tier put in turn, in the places that they had between them."""
    peers = defaultdict(list)
    for job in sorted(jobs, key=lambda job: turn_in_tier(snapshot, job, pool))[::-1]:
        peers[job.tenant, job.tier.priority].append(job)
    return [peers[job.tenant, job.tier.priority].pop() for job in jobs]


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


class _PersonQueue:
    """One person's jobs in a team's queue. Those that have not been sorted yet are in reverse order of seniority."""

    __slots__ = ("heap", "unread")

    def __init__(self, unread: list[Job]) -> None:
        self.unread = unread
        self.heap: list[tuple[Ranks, Job]] = []


class TeamQueue:
    """One team's eligible jobs in one pool, with one job of each shape at a time. It is sorted lazily.

    When a job is left waiting, the other jobs of its shape are skipped, and jobs of other shapes still get their turns.
    Each person's jobs are sorted apart, since a start moves all the rest of them behind those of other people.
    """

    def __init__(
        self, snapshot: Snapshot, pool: str, now: float, heads: list[Job], eligible: Callable[[Job], bool]
    ) -> None:
        """`heads` has the oldest job of each shape, in order of seniority."""
        self.snapshot, self.pool, self.now, self.eligible = snapshot, pool, now, eligible
        self.team = heads[0].tenant
        self.pool_state, self.account = snapshot.pool_states[pool], snapshot.ledger.accounts[pool][self.team]
        self._is_bounded: bool | None = None
        self._people: list[tuple[Ranks, _PersonQueue]] = []  # a heap of those who have jobs left
        self._rank_people(map(_PersonQueue, _by_owner(reversed(heads)).values()))
        self._skip_the_ineligible()

    def first(self) -> Job | None:
        """Returns the job whose turn is next, without removing it."""
        return self._people[0][1].heap[0][1] if self._people else None

    def take(self) -> Job | None:
        """Removes and returns the first job, whose turn lasts until `end_turn`.

        Returns None if it is no longer eligible, as the team's rank then changes.
        """
        if (first := self.first()) and self.eligible(first):
            return heappop(self._people[0][1].heap)[1]
        self._skip_the_ineligible()
        return None

    def end_turn(self, job: Job) -> bool:
        """Ends a job's turn, and returns whether it was admitted. If so, the next job of its shape is queued."""
        is_admitted = self.was_admitted(job)
        if is_admitted and (following := self.next_of_shape(job)):
            heappush(self._people[0][1].heap, (self._sort_key(following), following))
        self._rerank_first_person()
        return is_admitted

    def was_admitted(self, job: Job) -> bool:
        return job.id not in self.snapshot.waiting

    def next_of_shape(self, job: Job) -> Job | None:
        """Returns the job that takes the place of this one, which has been admitted."""
        return head(self.snapshot.queue_of(job), self.now)

    def keep(self, choose: Callable[[list[Job]], list[Job]]) -> None:
        """Keeps only the jobs that `choose` returns, which must stay in their order. It is called between turns."""
        people = [person for _, person in self._people]
        unread = list(chain.from_iterable(person.unread for person in people))
        kept_unread = _by_owner(unread and choose(unread))
        read = [job for person in people for _, job in person.heap]
        kept = {job.id for job in read and choose(read)}
        for person in people:
            person.unread = kept_unread[person.heap[0][1].owner]
            person.heap = [entry for entry in person.heap if entry[1].id in kept]
            heapify(person.heap)
        self._rank_people(people)

    def on_skip(self, job: Job) -> None:
        """A hook for subclasses, called for each job that is skipped as ineligible."""

    def rank(self) -> Ranks | None:
        """Returns the team's rank among its sibling tenants, or None once it has no job left."""
        if not self._people:
            return None
        (_, _, size_class, *_), job = self._people[0][1].heap[0]
        department_borrows = not self.snapshot.ledger.within_department_guarantee(job, self.pool)
        shares = share(self.account, self.pool_state.quota_pool_total), *[0] * (MAX_TREE_DEPTH - len(self.account.path))
        return department_borrows, size_class, *shares, job.tie_break, job.submitted_at, job.id

    def _skip_the_ineligible(self) -> None:
        while (job := self.first()) and not self.eligible(job):
            heappop(self._people[0][1].heap)
            self._rerank_first_person()
            self.on_skip(job)

    def _rank_people(self, people: Iterable[_PersonQueue]) -> None:
        self._people = [(rank, person) for person in people if (rank := self._person_rank(person))]
        heapify(self._people)

    def _rerank_first_person(self) -> None:
        _, person = self._people[0]
        if rank := self._person_rank(person):
            heapreplace(self._people, (rank, person))
        else:
            heappop(self._people)

    def _person_rank(self, person: _PersonQueue) -> Ranks | None:
        """Returns the sort key of a person's next job among the team's, or None once they have no job left."""
        unread, heap = person.unread, person.heap
        # Read jobs until the heap's first is certain to be next.
        while unread and not (heap and heap[0][0] < _best_possible_key(unread[-1])):
            job: Job | None = unread.pop()
            if job and job.not_before is not None and job.not_before > self.now:
                job = head(self.snapshot.queue_of(job), self.now)
            if job:
                heappush(heap, (self._sort_key(job), job))
        if not heap:
            return None
        key, first = heap[0]
        return *key[:2], self.account.recent_use(first.owner), *key[2:]

    def _sort_key(self, job: Job) -> Ranks:
        """Returns the job's sort key among its owner's jobs."""
        return -job.tier.priority, -job.precedence, self._size_class(job), job.submitted_at, job.tie_break, job.id

    def _size_class(self, job: Job) -> int:
        """Returns the size by which the job is ordered: its GPUs, up to one node's, or 1 once it is starving.

        A long job comes after all of those.
        """
        widest, tuning = self.pool_state.max_node_gpus, self.snapshot.tuning
        threshold = starvation_threshold(job, self.pool_state.pool)
        # Quota may have been reserved for a gang, and a smaller job must not take it at the last moment.
        if job.total_gpus > widest:
            if self._is_bounded is None:
                self._is_bounded = self.snapshot.ledger.is_bounded(job, self.pool)
            threshold = min(threshold, tuning.gang_starvation_threshold) if self._is_bounded else threshold
        if job.queued_at <= self.now - threshold:
            return 1
        return widest + 1 if is_long_job(job, self.pool_state, tuning) else min(job.total_gpus, widest) or 1


def _by_owner(jobs: Iterable[Job]) -> dict[str | None, list[Job]]:
    by_owner = defaultdict(list)
    for job in jobs:
        by_owner[job.owner].append(job)
    return by_owner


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
