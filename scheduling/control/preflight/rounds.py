"""Chooses which jobs a cycle runs a preflight for, applies the objects that came with them, and acts on the results."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple
from uuid import UUID

from django.db.models import Count, Max, Min, Q

from scheduling.actions.attempts.lifecycle import FEW_JOBS, erase_secrets, lock_job_ids
from scheduling.actions.attempts.preemption import release_holds
from scheduling.actions.jobs.preflight import fail_refused_jobs
from scheduling.clusters.base import Backend, ClusterUnavailable
from scheduling.clusters.capabilities import PreflightClient
from scheduling.control.lease import Lease, LeaseLost
from scheduling.control.preflight.checks import check_references, dry_run_pods
from scheduling.credentials.companion_secrets import ERASED, version_of
from scheduling.engine.decisions import Claim, Plan, Start
from scheduling.models import AppliedQuota, Job, Preflight
from scheduling.pods import Manifest
from scheduling.pods.references import CLAIM
from scheduling.snapshot.preflight import UNCHECKED, PreflightResult, load_preflight_results, preflight_key
from tenants.models import Cluster

log = logging.getLogger(__name__)

FRESH_FOR = timedelta(seconds=2)  # an older answer is asked for again if it blocks a job, or before a job starts on it
RECHECK_AFTER = timedelta(minutes=1)
BUDGET_S = 0.5  # of each cycle, past which the other checks wait for the next
CONFIRM_BUDGET_S = 5  # past which the other jobs of a plan start on their last answers
BACKOFF_FACTOR = 20  # a check that overran the budget is not repeated for this many times as long as it took
MAX_KEYED_PER_CYCLE = 500  # jobs in each cycle


class _Check(NamedTuple):
    """The last check of a group."""

    at: datetime  # when it was made, plus the back-off of a slow check
    newest: int  # the id of the group's newest job at that time


# The last checks, by cluster and key. They are kept in memory, so that an idle cycle writes nothing.
_checks: defaultdict[UUID, dict[str, _Check]] = defaultdict(dict)


class _Group(NamedTuple):
    """The unfinished jobs that share a key."""

    key: str
    tenant_id: int
    oldest: int
    newest: int
    queued: int  # how many of them wait, or soon will


class PreflightController:
    """One cycle's checks in a real cluster."""

    def __init__(
        self, cluster: Cluster, backend: Backend, client: PreflightClient, now: datetime, lease: Lease
    ) -> None:
        self.cluster, self.backend, self.client, self.now, self.lease = cluster, backend, client, now, lease
        self.checks = _checks[cluster.uid]
        self.results: dict[str | None, PreflightResult] = {}

    def refresh(self) -> bool:
        """Checks the jobs that are new or due, and returns whether new ones are left for the next cycle."""
        self._key_jobs()
        self.results = dict(load_preflight_results(self.cluster).by_key)
        groups = list(self._groups(~Q(preflight="")))
        if unused := self.results.keys() - {"", *(group.key for group in groups)}:
            with self.lease.writing():
                self.cluster.preflights.filter(key__in=unused).delete()
        for key in self.checks.keys() - {group.key for group in groups}:
            del self.checks[key]
        for group in _for_at_most(
            BUDGET_S, self._order_round_robin([group for group in groups if self._is_due(group)])
        ):
            self._check(group, with_pods=True)
        return any(group.key not in self.results for group in groups)

    def confirm(self, plan: Plan) -> bool:
        """Returns whether the jobs that the plan starts, makes room for or moves still have the same results."""
        ids = [decision.job for decision in plan.decisions if isinstance(decision, Start | Claim)]
        stops = (stop for decision in plan.decisions if isinstance(decision, Claim) for stop in decision.stops)
        ids += [stop.job for stop in stops if stop.destination]
        if not (ids and self.results.keys() - {""}):
            return True
        keys = self.cluster.jobs.filter(pk__in=ids).exclude(preflight="").values("preflight")
        # Another job's companions may have been applied since the last cycle.
        with_companions = set(keys.exclude(companions=[]).values_list("preflight", flat=True))
        stale = [
            group
            for group in self._groups(Q(preflight__in=keys))
            if not self._is_newer_than(group, timedelta.resolution if group.key in with_companions else FRESH_FOR)
        ]
        changes = [self._check(group, with_pods=False) for group in _for_at_most(CONFIRM_BUDGET_S, stale)]
        return not any(changes)

    def _key_jobs(self) -> None:
        """Gives a key to the jobs that came without one: those made with kubectl, and those of an earlier release."""
        unkeyed = self.cluster.jobs.active().whole().filter(preflight=None).select_related("tenant", "tier")
        by_key = defaultdict(list)
        for job in unkeyed.order_by("pk")[:MAX_KEYED_PER_CYCLE].iterator(FEW_JOBS):
            by_key[preflight_key(job)].append(job.pk)
        for key, ids in by_key.items():
            with self.lease.writing():
                Job.objects.filter(pk__in=lock_job_ids(Job.objects.filter(pk__in=ids))).update(preflight=key)

    def _groups(self, which: Q) -> Iterator[_Group]:
        jobs = self.cluster.jobs.active().filter(which).exclude(preflight=None).order_by()
        queued = Count("pk", filter=Q(state__in=(Job.State.WAITING, Job.State.STOPPING)))
        return map(_Group._make, jobs.values_list("preflight", "tenant").annotate(Min("pk"), Max("pk"), queued=queued))

    def _is_due(self, group: _Group) -> bool:
        if (found := self.results.get(group.key)) is None:
            return True
        # A new job's Secrets are erased only by a check.
        has_new_job = group.key in self.checks and self.checks[group.key].newest < group.newest
        age = FRESH_FOR if found.missing or has_new_job else RECHECK_AFTER
        return bool(group.queued or has_new_job) and not self._is_newer_than(group, age)

    def _is_newer_than(self, group: _Group, age: timedelta) -> bool:
        return group.key in self.checks and self.now - self.checks[group.key].at < age

    def _order_round_robin(self, groups: Collection[_Group]) -> list[_Group]:
        """Orders the groups so that teams take turns, each with its new and then its longest unchecked first."""
        never, turns, taken = _Check(self.now - timedelta(days=1), 0), {}, Counter[int]()
        for group in sorted(groups, key=lambda g: (g.key in self.results, self.checks.get(g.key, never).at, g.oldest)):
            turns[group], taken[group.tenant_id] = taken[group.tenant_id], taken[group.tenant_id] + 1
        return sorted(turns, key=turns.__getitem__)

    def _check(self, group: _Group, *, with_pods: bool) -> bool:
        """Asks the cluster, records its answer, and returns whether that has changed.

        A check that fails or is slow, perhaps for a webhook in one team's namespace, holds up only its own jobs.
        """
        self.lease.keep()
        began, before = time.monotonic(), self.results.get(group.key, UNCHECKED)
        try:
            found = self._run_checks(group, before, with_pods=with_pods)
        except LeaseLost:
            raise
        except Exception as fault:
            if not isinstance(fault, ClusterUnavailable):
                log.exception("The preflight of job %s failed.", group.newest)
            cause = fault if isinstance(fault, ClusterUnavailable) else "the worker's log has the cause."
            found = (
                PreflightResult((f"The cluster could not check its pods: {cause}",)) if before is UNCHECKED else before
            )
        took = time.monotonic() - began
        backoff = timedelta(seconds=BACKOFF_FACTOR * took if took > BUDGET_S else 0)
        self.checks[group.key] = _Check(self.now + backoff, group.newest)
        if found != before:
            self._record(group, found)
        return found != before

    def _run_checks(self, group: _Group, before: PreflightResult, *, with_pods: bool) -> PreflightResult:
        """Applies the group's companions and returns its findings. Fails its jobs if their pods stay refused."""
        job = self.cluster.jobs.whole().get(pk=group.newest)
        unprovided = apply_companions(job, self.client)
        refusals = dry_run_pods(job, self.backend) if with_pods else before.refusals
        restarting = job.pk if group.oldest == group.newest else None
        found = replace(check_references(job, self.client, unprovided, restarting=restarting), refusals=refusals)
        if refusals.keys() >= set(job.pools):
            found = replace(found, missing=(f"The cluster refuses its pods: {refusals[job.pools[0]]}", *found.missing))
        alike = self.cluster.jobs.unfinished().filter(preflight=group.key)
        if not unprovided and any(each["kind"] == "Secret" and ERASED not in each for each in job.companions):
            with self.lease.writing():
                erase_secrets(lock_job_ids(alike))
        # Only the second refusal in a row is final, as a pool's grant takes a moment to come into force.
        if with_pods and refusals.keys() & before.refusals.keys() >= set(job.pools) and _is_set_up(job):
            with self.lease.writing():
                fail_refused_jobs(alike, found.missing[0], self.now)
        return found

    def _record(self, group: _Group, found: PreflightResult) -> None:
        self.results[group.key] = found
        with self.lease.writing():
            Preflight.objects.update_or_create(cluster=self.cluster, key=group.key, defaults=found.columns())
            if found.missing:
                release_holds(self.cluster.jobs.active().filter(preflight=group.key), self.now)


def _for_at_most(seconds: float, groups: Iterable[_Group]) -> Iterator[_Group]:
    """Yields the groups until the time is up, and the first in any case."""
    deadline = time.monotonic() + seconds
    for group in groups:
        yield group
        if time.monotonic() > deadline:
            return


def _is_set_up(job: Job) -> bool:
    """Returns whether the team's namespace and policies have been applied to the cluster without an error."""
    return not AppliedQuota.objects.filter(tenant=job.tenant, pool__cluster=job.cluster).exclude(error="").exists()


def apply_companions(job: Job, client: PreflightClient) -> list[str]:
    """Applies the objects that came with the job's manifest, and returns a sentence on each that has to wait.

    One is not changed under a job that is ahead of this one and brought another version of it.
    """
    if not job.companions:
        return []
    versions: defaultdict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for pk, companions in _list_earlier_companions(job):
        for each in companions:
            versions[each["kind"], each["metadata"]["name"]][version_of(each)] = pk
    problems = []
    for companion in (each for each in job.companions if ERASED not in each):
        kind, name = companion["kind"], companion["metadata"]["name"]
        users = [pk for digest, pk in versions[kind, name].items() if digest != version_of(companion)]
        if users and kind != CLAIM:
            problems.append(
                f"Job {users[0]} has another version of the {kind} {name}, which stays until that job ends."
            )
        elif problem := client.provide(job.tenant.namespace, companion):
            problems.append(problem)
    return problems


def _list_earlier_companions(job: Job) -> list[tuple[int, list[Manifest]]]:
    """Returns the id and companions of the oldest job in each of the team's groups that go before this job's.

    A group goes first if one of its jobs has started, or has had its Secrets erased and so cannot apply them again.
    Otherwise the older goes first.
    """
    jobs = job.cluster.jobs.unfinished().filter(tenant=job.tenant).exclude(companions=[]).order_by()
    started = Count("pk", filter=~Q(state=Job.State.WAITING))
    groups = {oldest: count for _, oldest, count in jobs.values_list("preflight").annotate(Min("pk"), started=started)}
    rows = list(Job.objects.filter(pk__in=groups).values_list("pk", "preflight", "companions"))
    turns = {key: (not (groups[pk] or any(ERASED in each for each in brought)), pk) for pk, key, brought in rows}
    own = turns.get(job.preflight, (True, job.pk))
    return [(pk, brought) for pk, key, brought in rows if turns[key] < own]
