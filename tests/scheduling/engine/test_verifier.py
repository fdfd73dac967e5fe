"""The verifier refuses a bad decision of each kind, and passes one that differs only in that fault."""

from dataclasses import replace

import pytest

from scheduling.engine.decisions import Claim, Drain, PreemptionReason, Release, Start, Stop
from scheduling.engine.resources import Resources
from scheduling.engine.types import Hold, Overspent, Quota, Tenant, Window
from scheduling.engine.verify.checks import verified
from scheduling.engine.verify.inputs import Violation
from tests.support.engine.story import HIGH, LOW, MINUTE, POOL, PROTECTED, RACK, Story, cpu_node, racks, role, team

NOW = 10 * MINUTE


@pytest.fixture
def story():
    return Story([*racks(2, 2), cpu_node("c1")], [team("A", 16), team("B", 8)], moves=True, now=NOW)


def check(story, *decisions):
    snapshot = story.snapshot()
    for decision in verified(snapshot, decisions, NOW):
        snapshot.apply(decision, NOW)


def refuses(story, words, *decisions):
    with pytest.raises(Violation, match=words):
        check(story, *decisions)


def waiting(story, name, shape, *tier, **fields):
    story.waiting.append(job := story.job(name, shape, *tier, **fields))
    return job.id


def start(job, nodes):
    return Start(job, POOL, tuple(nodes.split()))


def claim(story, job, nodes, **stops):
    """Returns a claim. Each stop is given as a preemption reason, or as the nodes to move to."""
    made = [
        Stop(story.jobs[name].id, how)
        if isinstance(how, PreemptionReason)
        else Stop(story.jobs[name].id, PreemptionReason.MOVE, tuple(how.split()))
        for name, how in stops.items()
    ]
    return Claim(job, POOL, tuple(nodes.split()), tuple(made))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"schedulable": False}, "closed"),
        ({"maintenance": (Window(0, NOW + 1),)}, "maintenance"),
        ({"maintenance": (Window(NOW + MINUTE, NOW + 3600),)}, "maintenance"),
        ({"taints": frozenset(["spot"])}, "taints"),
        ({"pool": "other"}, "not in gpu"),
        ({"external": Resources(gpus=5)}, "GPUs"),
        ({"external": Resources(cpu=127_500)}, "cpu"),
        ({"external": Resources(memory=2**40)}, "memory"),
        ({"external": Resources(pods=110)}, "pod slots"),
        ({"external": Resources({"nic": 1})}, "nic"),
    ],
)
@pytest.mark.parametrize("decide", [Start, Claim])
def test_a_node_must_be_open_and_have_every_resource(story, decide, change, words):
    story.change_node("n1", capacity=story.nodes[0].capacity | {"nic": 2})
    decision = decide(waiting(story, "A1", [role("worker", "1x4", {"nic": 2}, cpu=1000, memory=1)]), POOL, ("n1",))
    check(story, decision)
    story.change_node("n1", **change)
    refuses(story, words, decision)


def test_a_hold_is_not_started_on_a_node_in_maintenance(story):
    story.holds.append(Hold(job := story.job("A1", "1x8"), POOL, ("n1",), 0))
    check(story, start(job.id, "n1"))
    refuses(story, "another place", start(job.id, "n2"))
    story.change_node("n1", maintenance=(Window(NOW, NOW + 1),))
    refuses(story, "maintenance", start(job.id, "n1"))


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("n1 n2 c1", "not placed whole"),
        ("n1 n1 n1 c1", "too many workers"),
        ("n1 n2 n2 c1", "selectors"),
        ("n1 c1 n1 c1", "required domain|GPUs"),
        ("n1 n3 n1 c1", "required domain"),
    ],
)
def test_a_gang_starts_whole_with_each_role_where_it_may_be(story, nodes, words):
    roles = [role("a", "2x2", max_per_node=1), role("b", "1x1", nodes="n1"), role("head", "1x0")]
    job = waiting(story, "A1", roles, **RACK)
    check(story, start(job, "n1 n2 n1 c1"))
    refuses(story, words, start(job, nodes))


def test_capacity_is_not_allocated_twice(story):
    first, second, alone = (
        waiting(story, "A1", "1x8"),
        waiting(story, "A2", "1x1"),
        waiting(story, "A3", "1x1", exclusive=True),
    )
    check(story, start(first, "n1"), start(second, "n2"), start(alone, "n3"))
    refuses(story, "GPUs", start(first, "n1"), start(second, "n1"))
    refuses(story, "exclusive", start(second, "n1"), start(alone, "n1"))
    refuses(story, "place is held", claim(story, first, "n1"), start(second, "n1"))
    refuses(story, "not waiting", start(second, "n1"), start(second, "n2"))


def test_a_stopping_job_holds_its_room_and_its_quota(story):
    story.running("A0", "1x8", "n1")
    story.runs[0].stopping = True
    job = waiting(story, "A1", "1x8")
    check(story, claim(story, job, "n1"))
    refuses(story, "GPUs", claim(story, job, "n1"), start(job, "n1"))
    story.tenants[0] = team("A", 8, limit=8)
    check(story, claim(story, job, "n2"))
    refuses(story, "the limit of A", start(job, "n2"))


@pytest.mark.parametrize(
    ("own", "above", "words"),
    [
        ({"quotas": {POOL: Quota(0, 15)}}, {}, "the limit of A"),
        ({}, {"quotas": {POOL: Quota(0, 15)}}, "the limit of D"),
        ({"quotas": {}}, {}, "the lack of quota"),
        ({"quotas": {POOL: Quota(8, overspent=Overspent.SOFT)}}, {}, "the budget"),
        ({"quotas": {POOL: Quota(16, overspent=Overspent.HARD)}}, {}, "the budget"),
        ({"quotas": {POOL: Quota(8, idling=True)}}, {}, "the idle GPUs"),
        ({}, {"cpu_limit": 1999}, "the cap on cpu of D"),
        ({"person_limit": 15}, {}, "the cap per person"),
        ({"lead_caps": {None: 15}}, {}, "the cap per person"),
        ({"namespace_room": {"pods": 1}}, {}, "room for pods"),
        ({"namespace_room": {"gpus": 15}}, {}, "room for gpus"),
    ],
)
def test_no_start_passes_a_limit_or_a_cap(story, own, above, words):
    story.tenants = [team("A", 16, parent="D"), Tenant("D")]
    decisions = [start(waiting(story, f"A{n}", "1x8", cpu=1000, owner="p"), f"n{n}") for n in (1, 2)]
    check(story, *decisions)
    story.tenants = [replace(story.tenants[0], **own), Tenant("D", **above)]
    refuses(story, words, *decisions)


def test_no_start_takes_what_is_not_lent_or_borrows_in_a_tier_that_cannot(story):
    check(story, borrowing := start(waiting(story, "A1", "3x8"), "n1 n2 n3"))
    refuses(story, "the guarantee of A", start(waiting(story, "A2", "3x8", PROTECTED), "n1 n2 n3"))
    story.tenants[1] = team("B", 16, lend_limit=7)
    refuses(story, "not lent", borrowing)


def test_a_claim_must_be_proven_and_need_each_victim(story):
    for number in (1, 2, 3):
        story.running(f"B{number}", "1x8", f"n{number}")
    job = waiting(story, "A1", "1x8")
    check(story, claim(story, job, "n1", B1=PreemptionReason.RECLAIM))
    refuses(story, "short of GPUs", claim(story, job, "n1", B2=PreemptionReason.RECLAIM))
    refuses(
        story, "need not be stopped", claim(story, job, "n1", B1=PreemptionReason.RECLAIM, B2=PreemptionReason.RECLAIM)
    )
    refuses(story, "need not be stopped", claim(story, job, "n4", B1=PreemptionReason.RECLAIM))
    refuses(
        story,
        "is not running",
        claim(story, job, "n1", B1=PreemptionReason.RECLAIM),
        claim(story, job, "n1", B1=PreemptionReason.RECLAIM),
    )


@pytest.mark.parametrize("why", [PreemptionReason.TIER, PreemptionReason.FAIR_SHARE, PreemptionReason.BACKFILL])
def test_a_stop_needs_a_rule_that_covers_it(story, why):
    story.running("B1", "2x8", "n1 n2", LOW)
    job = waiting(story, "A1", "1x8", HIGH)
    check(story, claim(story, job, "n1", B1=PreemptionReason.RECLAIM))
    refuses(story, f"cannot be stopped for {why}", claim(story, job, "n1", B1=why))


@pytest.mark.parametrize(("shape", "nodes", "saves"), [("2x8", "n1 n2", True), ("1x8", "n1", False)])
def test_a_pause_takes_only_borrowed_gpus_from_a_job_that_saves_on_notice(story, shape, nodes, saves):
    story.running("B1", shape, nodes, saves_on_notice=saves)
    job = waiting(story, "A1", "1x8")
    refuses(story, "cannot be stopped for fair_share", claim(story, job, "n1", B1=PreemptionReason.FAIR_SHARE))
    story.running("B2", "1x8", "n3", saves_on_notice=True)
    check(story, claim(story, job, "n3", B2=PreemptionReason.FAIR_SHARE))


def test_a_reclaim_keeps_within_both_guarantees(story):
    story.running("B1", "1x8", "n1")
    story.running("B2", "1x8", "n2")
    two, three = waiting(story, "A1", "2x8"), waiting(story, "A2", "3x8")
    check(story, claim(story, two, "n1 n3", B1=PreemptionReason.RECLAIM))
    refuses(
        story,
        "cannot be stopped for reclaim",
        claim(story, two, "n1 n2", B1=PreemptionReason.RECLAIM, B2=PreemptionReason.RECLAIM),
    )
    refuses(story, "past its guarantee", claim(story, three, "n1 n3 n4", B1=PreemptionReason.RECLAIM))
    refuses(story, "stops nobody", claim(story, waiting(story, "A3", "1x0"), "n1", B1=PreemptionReason.RECLAIM))


def test_only_a_job_that_checkpoints_is_moved_and_only_to_free_room(story):
    story.running("B1", "1x4", "n1", saves_on_notice=True)
    story.running("B2", "1x5", "n2")
    job = waiting(story, "A1", "1x8")
    check(story, claim(story, job, "n1", B1="n3"))
    refuses(story, "short of GPUs", claim(story, job, "n1", B1="n2"))
    refuses(story, "cannot be stopped for move", claim(story, job, "n2", B2="n3"))


def test_a_drain_needs_maintenance_and_a_release_a_hold(story):
    story.running("B1", "1x8", "n1")
    job = story.jobs["B1"].id
    refuses(story, "due for maintenance", Drain(job))
    refuses(story, "has no hold", Release(job))
    story.change_node("n1", maintenance=(Window(NOW + 10 * MINUTE, NOW + 3600),))
    refuses(story, "due for maintenance", Drain(job))
    story.change_node("n1", maintenance=(Window(NOW + MINUTE, NOW + 3600),))
    check(story, Drain(job))


def test_an_elastic_job_starts_at_a_size_in_its_range_and_quota_counts_that_size(story):
    job = waiting(story, "A1", "3x8", min_workers=2)
    check(story, start(job, "n1 n2"))
    check(story, start(job, "n1 n2 n3"))
    refuses(story, "is not placed whole", start(job, "n1"))
    refuses(story, "is not placed whole", start(job, "n1 n2 n3 n4"))
    story.tenants[0] = team("A", 16, limit=16)
    refuses(story, "barred by the limit", start(job, "n1 n2 n3"))


def test_only_an_elastic_job_that_is_stopping_and_has_no_hold_may_claim_a_smaller_place(story):
    story.running("B1", "4x8", "n1 n2 n3 n4", min_workers=2)
    victim = story.jobs["B1"].id
    reclaim = claim(story, waiting(story, "A1", "1x8"), "n1", B1=PreemptionReason.RECLAIM)
    check(story, reclaim, claim(story, victim, "n2 n3 n4"))
    refuses(story, "short of GPUs", reclaim, claim(story, victim, "n1 n2"))
    refuses(story, "is not waiting", claim(story, victim, "n2 n3"))
    refuses(story, "is not waiting", reclaim, claim(story, victim, "n2 n3"), claim(story, victim, "n4 n4"))
    story.runs[0].job = replace(story.runs[0].job, min_workers=None)
    refuses(story, "is not waiting", reclaim, claim(story, victim, "n2 n3 n4"))


def test_a_resize_must_grow_its_own_job_within_quota_and_lose_no_more_than_a_move(story):
    story.running("A1", "3x8", "n1 n2", min_workers=1, saves_on_notice=True)
    story.running("B1", "1x8", "n4", min_workers=1, saves_on_notice=True)
    job = story.runs[0].job = story.jobs["A1"].resized(2)

    def growth(nodes, stopped=job.id):
        return Claim(
            job.id, POOL, tuple(nodes.split()), (Stop(stopped, PreemptionReason.RESIZE, tuple(nodes.split())),)
        )

    check(story, growth("n1 n2 n3"))
    refuses(story, "would not grow", growth("n1 n3"))
    refuses(story, "short of GPUs", growth("n1 n2 n4"))
    refuses(story, "only for itself", growth("n1 n2 n4", story.jobs["B1"].id))
    story.tenants[0] = team("A", 16, limit=16)
    refuses(story, "barred by the limit", growth("n1 n2 n3"))
    story.runs[0].job = replace(job, saves_on_notice=False)
    refuses(story, "cannot be stopped for resize", growth("n1 n2 n3"))
