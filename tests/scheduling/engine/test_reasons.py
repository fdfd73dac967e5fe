"""A pending reason names what really keeps a job from starting."""

from collections import Counter
from dataclasses import replace
from math import inf
from random import Random

import pytest

from scheduling.engine.cycle import plan
from scheduling.engine.decisions import Claim, Start
from scheduling.engine.explain.causes import wait_causes
from scheduling.engine.explain.reasons import Explainer, explain
from scheduling.engine.types import Closure, Quota, Tenant, Window
from tests.support.engine.random_stories import random_story, submit_random
from tests.support.engine.story import LOW, MINUTE, POOL, PROTECTED, Story, racks, role, team

HOUR = 60 * MINUTE
WORDS = {
    Closure.CORDON: "cordoned",
    Closure.DRAIN: "being drained",
    Closure.FAULT: "closed for a GPU fault",
    Closure.DOWN: "down",
    Closure.QUARANTINE: "quarantined",
    Closure.LAYOUT: "closed for a layout change",
}
CAPS = ("limit", "cpu_limit", "person_limit")  # open nodes lift these only by way of what other jobs then do


def close(story, name, closure=Closure.CORDON):
    """Cordons a node, and taints it as Kubernetes does."""
    taints = next(node.taints for node in story.nodes if node.name == name) | {"node.kubernetes.io/unschedulable"}
    story.change_node(name, schedulable=False, closure=closure, taints=taints)


def cause_of(story, name):
    return next(cause for jobs, cause in wait_causes(story.snapshot(), story.now, -inf) if story.jobs[name] in jobs)


@pytest.mark.parametrize("closure", Closure)
@pytest.mark.parametrize("is_busy", [False, True])
def test_a_job_whose_only_node_is_closed_is_told_so_and_not_of_its_selector(closure, is_busy):
    story = Story(racks(3), [team("A", 0)])
    if is_busy:
        story.running("A0", "1x8", "n2")
    story.submit("A1", [role("worker", "1x8", nodes="n2")])
    close(story, "n2", closure)

    reason = story.through(1).why_waiting("A1")

    assert (reason.code, cause_of(story, "A1")) == ("nodes_closed", "closed")
    assert reason.text == f"Too few of the nodes that it can use in gpu are open: n2 is {WORDS[closure]}."


def test_a_guarantee_that_maintenance_has_cut_is_not_blamed_on_quota():
    story = Story(racks(4), [team("A", 16), team("B", 16)])
    story.submit("A1", "2x8", PROTECTED)
    story.change_node("n4", maintenance=(Window(0, 2 * HOUR),))

    reason = story.through(1).why_waiting("A1")

    assert (reason.code, cause_of(story, "A1")) == ("nodes_closed", "closed")
    assert reason.text.startswith("Closed nodes have cut the guarantees in gpu: n4 is under maintenance for 1 h 59 min")


def test_coming_maintenance_is_named_with_a_time_limit_that_does_start():
    story = Story(racks(2), [team("A", 0)])
    story.running("A0", "1x8", "n1")
    story.change_node("n2", maintenance=(Window(3 * HOUR, 4 * HOUR),))
    story.submit("A1", "1x8")

    assert story.through(0).why_waiting("A1").text == (
        "It would start but for closed nodes in gpu: n2 is due for maintenance in 3 h. "
        "A time limit of up to 2 h 58 min would end before that maintenance."
    )
    story.submit("A2", "1x8", limit=178 + 2)  # the engine's limit has the grace in it
    assert story.through(0).starts == [(0, "A2", "n2")]


def test_one_closed_node_is_not_blamed_for_a_whole_queue():
    story = Story(racks(3), [team("A", 0)])
    story.running("A0", "2x8", "n1 n2")
    close(story, "n3")
    for name in ("A1", "A2"):
        story.submit(name, "1x8")

    first, second = (story.through(1).why_waiting(name) for name in ("A1", "A2"))

    assert (first.code, second.code) == ("nodes_closed", "capacity")
    assert second.text.endswith("Besides, n3 is cordoned.")


def test_a_reason_covers_each_pool_and_leads_with_the_nearest_to_starting():
    nodes = [*racks(1), *racks(1, pool="old", first=2), *racks(1, pool="spare", first=3)]
    quotas = {POOL: Quota(0), "old": Quota(0, limit=8), "spare": Quota(0)}
    story = Story(nodes, [Tenant("A", quotas)])
    story.running("A0", "1x4", "n2", pools=("old",))
    story.running("A1", "1x8", "n3", pools=("spare",))
    story.running("A3", "1x1", "n1")
    story.submit("A2", "1x8", pools=(POOL, "old", "spare"))
    close(story, "n1")

    reason = story.through(1).why_waiting("A2")

    assert (reason.code, cause_of(story, "A2")) == ("capacity", "capacity")
    assert [part.partition(":")[0] for part in reason.text.split("In ")[1:]] == ["spare", "old", POOL]
    assert "limit of 8" in reason.text
    assert "n1 is cordoned" in reason.text


def test_a_new_borrower_for_which_the_next_cycle_makes_room_is_not_told_of_capacity():
    story = Story(racks(1), [team("A", 0)])
    story.running("A0", "1x8", "n1", LOW)
    story.through(1).submit("A1", "1x8")

    assert story.why_waiting("A1").code == "next"
    assert story.through(1).stops == [(1, "A0", "tier")]


def settled_story(seed):
    """Returns a busy cluster with closed nodes, in which the last cycle found nothing more to do."""
    chance = Random(seed)
    story = random_story(chance)
    for minute in range(1, 9):
        for _ in range(chance.randint(0, 3)):
            names = " ".join(node.name for node in chance.sample(story.nodes, min(2, len(story.nodes))))
            roles = [role("worker", chance.choice(["1x4", "2x4"]), nodes=names)] if chance.random() < 0.2 else None
            submit_random(story, chance, minutes=300, roles=roles)
        node, roll, start = chance.choice(story.nodes), chance.random(), story.now + chance.choice([3, 50]) * MINUTE
        if roll < 0.15:
            close(story, node.name, chance.choice(list(Closure)))
        elif roll < 0.3:
            story.change_node(node.name, maintenance=(Window(start, start + HOUR),))
        story.at(minute)
    return story.through(14, step=2)


def reopened(story, is_named=lambda node: True):
    def opened(node):
        return replace(node, schedulable=True, closure=None, maintenance=(), taints=node.taints & {"spot"})

    return replace(story, nodes=[opened(node) if is_named(node) else node for node in story.nodes])


def starts(story, job):
    snapshot = story.snapshot()
    snapshot.periodic_cycle_at = story.now
    return any(isinstance(each, Start | Claim) and each.job == job.id for each in plan(snapshot, story.now).decisions)


def without_the_cause(story, job, reason):
    """Returns the story and the job with what the reason blames taken away, by changing the inputs alone."""
    if reason.code == "nodes_closed" and "closed_nodes" in reason.figures:

        def is_named(node):
            return WORDS[node.closure] in reason.text if node.closure else "maintenance" in reason.text

        return reopened(story, is_named), job
    if reason.code in ("limit", "not_lent", "cpu_limit", "person_limit", "tier_cannot_borrow"):
        fields = {"limit": {"limit": None}, "not_lent": {"lend_limit": None}}.get(reason.code, {})
        caps = {reason.code: None} if reason.code in ("cpu_limit", "person_limit") else {}
        tenants = [
            replace(tenant, quotas={pool: replace(quota, **fields) for pool, quota in tenant.quotas.items()}, **caps)
            for tenant in story.tenants
        ]
        can_borrow = job.tier.can_borrow or reason.code == "tier_cannot_borrow"
        return replace(story, tenants=tenants), replace(job, tier=replace(job.tier, can_borrow=can_borrow))
    if reason.code == "node_selector":
        anywhere = {pool: tuple(replace(each, nodes=None) for each in roles) for pool, roles in job.roles.items()}
        return story, replace(job, roles=anywhere)
    if reason.code in ("capacity", "fragmented", "topology", "cpu_or_memory", "pod_slots"):
        return replace(story, runs=[], holds=[], waiting=[job]), job
    return None


def test_what_a_reason_names_is_what_keeps_the_job_waiting():
    checked = Counter()
    for seed in range(100):
        story = settled_story(seed)
        explainer, closed = Explainer(story.snapshot(), story.now), reopened(story)
        for job in story.waiting:
            reason, about = explainer.explain(job), (seed, job.id)
            assert reason == explain(story.snapshot(), job, story.now), about
            assert len(job.pools) == 1 or all(f"In {pool}: " in reason.text for pool in job.pools), about
            if starts(closed, job) and reason.code not in ("reserved", "locality", *CAPS):
                checked["would start"] += 1
                assert reason.code == "nodes_closed", (about, reason)
            if "would start but for" in reason.text:
                assert starts(closed, job), about
            if (relieved := without_the_cause(story, job, reason)) is None:
                continue
            other, same = relieved
            other = replace(other, waiting=[same if each.id == job.id else each for each in other.waiting])
            checked[reason.code] += 1
            if other.runs or not story.runs:
                assert starts(other, same) or explain(other.snapshot(), same, other.now) != reason, (about, reason)
            else:  # whoever is told of room starts in an empty cluster, on the nodes that are open now
                after = explain(other.snapshot(), same, other.now)
                is_kept_idle = any(other.snapshot().ledger.violation(job, pool) for pool in job.pools)
                assert starts(other, same) or after.code == "locality" or is_kept_idle, (about, reason, after)
    assert all(checked[code] for code in ("would start", "nodes_closed", "capacity", "limit", "node_selector"))
