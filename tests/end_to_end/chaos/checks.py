"""The invariants of a chaos run. Each check yields a sentence for each violation, and uses none of Fairway's code."""

import json
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from itertools import combinations, pairwise
from math import inf

from tests.end_to_end.chaos.history import NEVER

FINISHED = ("succeeded", "failed", "cancelled")
TOLERANCE_S = 1  # Kubernetes cuts times to the second
# Two objects cannot change in one step, so a transient state is tolerated for this long and this many whole cycles. No
# cycles pass while the portal is down.
TRANSIENT_S, TRANSIENT_CYCLES = 20, 20
OUTAGE = re.compile(r"(?!.*deadlock)(network:|(Operational|Interface|Connection|Timeout)Error|.*idle-in-transaction)")


def no_job_is_lost(history):
    acks, by_key = history.acks, _grouped(history.jobs, lambda job: job.key)
    for key in sorted(acks.accepted.keys() | by_key.keys()):
        answered, stored = sorted(acks.accepted.get(key, ())), [job.id for job in by_key[key]]
        if answered != stored or len(stored) != 1:
            yield f"The key {key!r} was answered with jobs {answered}, and the database has {stored}."
    pods = _grouped(history.pods, lambda pod: pod.job)
    for job in history.jobs:
        if flaw := _check_final_state(job, pods[job.id], history):
            yield f"Job {job.id} is {job.state}, {flaw}."
    for path in sorted(acks.saves - history.checkpoints):
        yield f"The checkpoint {path} was acknowledged, and is not in the database."
    for status, body in acks.refusals:
        if status != 503 or not body.startswith("{") or not json.loads(body).get("code"):
            yield f"A request was answered with {status}, which is no clean refusal: {body[:200]}"


def _check_final_state(job, pods, history):
    """Returns what is wrong with the job's final state, given how its pods ended, or "" if nothing is."""
    gangs = _grouped(pods, lambda pod: pod.attempt).values()
    state_when_cancelled = history.acks.cancelled.get(job.id)
    if job.state not in FINISHED:
        return "and never came to an end"
    if job.state == "cancelled":
        return "" if state_when_cancelled else "which nobody asked for"
    if state_when_cancelled not in (None, job.state) and (state_when_cancelled, job.state) != ("stopping", "succeeded"):
        return "though it was cancelled in time"
    if job.state == "succeeded":
        is_done = any(len({pod.rank for pod in gang if pod.own_exit_code == 0}) == job.workers for gang in gangs)
        return "" if is_done else "but no gang of it finished whole"
    failures = sum(any(pod.own_exit_code for pod in gang) for gang in gangs)
    is_due = failures > job.retries or job.id in history.deleted_by_hand
    return "" if is_due else f"after {failures} failures of its own, with {job.retries} retries"


def no_job_runs_twice_at_once(history):
    for job, pods in _grouped(history.pods, lambda pod: pod.job).items():
        for one, other in combinations(pods, 2):
            are_rivals = one.attempt != other.attempt or one.rank == other.rank
            if are_rivals and max(one.bound, other.bound) < min(one.over, other.over):
                yield f"Job {job} had {_named(one)} and {_named(other)} on GPUs at once."
    for job, attempts in _grouped(history.attempts, lambda attempt: attempt.job).items():
        for earlier, later in pairwise(sorted(attempts, key=lambda attempt: attempt.id)):
            if later.admitted_at < (earlier.ended_at or inf):
                yield f"Job {job} was booked as attempts {earlier.id} and {later.id} at once."


def no_gang_runs_partly(history):
    workers = {job.id: job.workers for job in history.jobs}
    for attempt, pods in _grouped(history.pods, lambda pod: pod.attempt).items():
        since = None
        moments = sorted({moment for pod in pods for moment in (pod.bound, pod.stopped, pod.over)} | {NEVER})
        for moment in moments:
            if since and _outlasts(history, since.at, moment.at):
                yield f"Attempt {attempt} ran with only a part of its gang."
                break
            working = {pod.rank for pod in pods if pod.bound <= moment < min(pod.stopped, pod.over)}
            done = {pod.rank for pod in pods if pod.own_exit_code == 0 and pod.released <= moment}
            since = (since or moment) if working and len(working | done) < workers.get(pods[0].job, 0) else None


def no_gpu_is_booked_twice(history):
    """Checks that no node is overcommitted, by pods or by attempts.

    kube-scheduler binds no pod to a full node, so a pod counts from when its scheduling gate is lifted.
    """
    sent = [(pod.node, pod.gpus, pod.admitted, pod.released) for pod in history.pods]
    for node, gpus in _peaks(sent).items():
        if gpus > history.node_gpus:
            yield f"Pods for {gpus} GPUs were sent to {node} at once."
    booked = [(node, job.gpus, *span) for attempt, job, span in _bookings(history) for node in attempt.nodes]
    for node, gpus in _peaks(booked).items():
        if gpus > history.node_gpus:
            yield f"Attempts for {gpus} GPUs were booked on {node} at once."
    places = {(attempt.id, rank): node for attempt in history.attempts for rank, node in enumerate(attempt.nodes)}
    for pod in history.pods:
        if pod.admitted != NEVER and places.get((pod.attempt, pod.rank)) != pod.node:
            yield f"The database has no place on {pod.node} for {_named(pod)}."


def no_limit_is_exceeded(history):
    held = [(pod.team, pod.gpus, pod.admitted, pod.over) for pod in history.pods]
    booked = [(job.team, job.gpus * len(attempt.nodes), *span) for attempt, job, span in _bookings(history)]
    for what, spans in (("pods", held), ("attempts", booked)):
        of_departments = [(history.parents[team], *rest) for team, *rest in spans if team in history.parents]
        for tenant, gpus in _peaks(spans + of_departments).items():
            if gpus > history.limits[tenant]:
                yield f"The {what} of {tenant} held {gpus} GPUs, past its limit of {history.limits[tenant]}."


def nothing_is_orphaned(history):
    yield from (f"{name} was left behind." for name in history.leftovers)
    yield from (f"{name} was not put back as it was." for name in history.unrestored)


def usage_is_what_pods_held(history):
    """Checks that an attempt is billed for its whole gang, from its first pod's binding until its last pod is gone."""
    billed = Counter()
    for attempt, gpus, pods in _bills(history):
        billed[attempt.job] += gpus * (seconds := (attempt.ended_at or inf) - attempt.started_at)
        if not pods and seconds:
            yield f"Attempt {attempt.id} is billed for {seconds:.1f} s, and had no pod."
        elif pods and not _is_exact(attempt, pods):
            early, late = _errors(attempt, pods)
            yield f"Attempt {attempt.id}'s bill starts {early:+.1f} s and ends {late:+.1f} s off its pods' times."
    for job in sorted(billed.keys() | history.usage.keys()):
        if abs((reported := history.usage.get(job, 0)) - billed[job]) > 0.01:  # the API rounds
            yield f"Job {job} is reported to have used {reported:.2f} GPU-seconds, and held {billed[job]:.2f}."


def _errors(attempt, pods):
    return attempt.started_at - min(map(_binding, pods)), (attempt.ended_at or inf) - max(map(_release, pods))


def _is_exact(attempt, pods):
    return max(map(abs, _errors(attempt, pods))) <= TOLERANCE_S


def usage_figures(history):
    """Returns the GPU-seconds billed and held, the number of attempts with pods, and how many were billed exactly."""
    figures = Counter()
    for attempt, gpus, pods in _bills(history):
        figures.update(billed=gpus * ((attempt.ended_at or inf) - attempt.started_at))
        if pods:
            held = gpus * (max(map(_release, pods)) - min(map(_binding, pods)))
            figures.update(held=held, attempts=1, exact=int(_is_exact(attempt, pods)))
    return figures


def _bills(history):
    """Returns each attempt with its GPU count and its bound pods."""
    pods = _grouped((pod for pod in history.pods if pod.bound != NEVER), lambda pod: pod.attempt)
    return [(attempt, job.workers * job.gpus, pods[attempt.id]) for attempt, job, _ in _bookings(history)]


def only_an_outage_fails_a_task(history):
    """Checks that no task crashed from a bug, which the next cycle would hide from every other check."""
    yield from (f"A task failed with {error}" for error in sorted(set(history.errors)) if not OUTAGE.match(error))


CHECKS = (
    no_job_is_lost,
    no_job_runs_twice_at_once,
    no_gang_runs_partly,
    no_gpu_is_booked_twice,
    no_limit_is_exceeded,
    nothing_is_orphaned,
    usage_is_what_pods_held,
    only_an_outage_fails_a_task,
)


def violations(history):
    """Returns the violations, by the name of each check that fails."""
    return {check.__name__: found for check in CHECKS if (found := list(check(history)))}


def _binding(pod):
    """Returns when the pod was bound. Its own timestamp has whole seconds, so the etcd log's is used if that agrees."""
    return min(pod.bound.at, pod.scheduled_at + 1)


def _release(pod):
    if pod.lost < pod.released:
        return max(_binding(pod), min(pod.lost.at, pod.silent_at + 1))
    return pod.released.at if pod.exited_at is None else min(pod.released.at, pod.exited_at + 1)


def _outlasts(history, start, end):
    cycles = bisect_left(history.cycles, end) - bisect_left(history.cycles, start)
    return end - start > TRANSIENT_S and (cycles > TRANSIENT_CYCLES or end == inf)


def _bookings(history):
    jobs = {job.id: job for job in history.jobs}
    return [(each, jobs[each.job], (each.admitted_at, each.ended_at or inf)) for each in history.attempts]


def _peaks(spans):
    """Returns the most GPUs that each holder held at once, from spans of holder, GPUs, start and end."""
    steps = [
        step
        for holder, gpus, start, end in spans
        if start < end
        for step in ((start, gpus, holder), (end, -gpus, holder))
    ]
    held, peaks = Counter(), Counter()
    for _, gpus, holder in sorted(steps):
        held[holder] += gpus
        peaks[holder] = max(peaks[holder], held[holder])
    return peaks


def _grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _named(pod):
    return f"worker {pod.rank} of attempt {pod.attempt}"
