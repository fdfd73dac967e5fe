"""The engine's invariants with unequal roles, extended resources, node selectors and nodes without GPUs."""

import os
from dataclasses import replace
from itertools import product
from random import Random

import pytest

from scheduling.engine.placement.fit import place
from scheduling.engine.tuning import Tuning
from tests.support.engine.random_stories import (
    GIB,
    OUT_OF_BUDGET,
    SAMPLED,
    check_limits_of_new_runs,
    check_nodes,
    disturb,
    random_story,
    submit_random,
)
from tests.support.engine.story import MINUTE, POOL, RACK, Story, cpu_node, racks, role, team

SEEDS = range(int(os.environ.get("ROLE_SEEDS", 5)))
NIC = "example.com/nic"


def story_with_roles(chance):
    story = random_story(chance)
    story.nodes = [replace(node, capacity=node.capacity | {NIC: chance.choice([0, 4, 8, 8])}) for node in story.nodes]
    story.nodes += [cpu_node(f"cpu-{n}", f"r{n}", cpu=16_000) for n in range(chance.choice([0, 1, 2]))]
    story.tenants = [
        replace(tenant, namespace_room={NIC: 8, "pods": 12}) if chance.random() < 0.1 else tenant
        for tenant in story.tenants
    ]
    return story


def random_roles(story, chance):
    def some_nodes():
        return " ".join(node.name for node in story.nodes if chance.random() < 0.6)

    return [
        role(
            name,
            chance.choice(["1x0", "1x0", "2x0", "1x1", "1x1", "3x1", "1x2", "2x2", "1x3", "1x4", "1x5", "1x8", "2x8"]),
            {NIC: chance.choice([0, 0, 0, 2, 4])},
            cpu=chance.choice([0, 1000, 12_000]),
            memory=chance.choice([0, 0, 100 * GIB]),
            nodes=some_nodes() if chance.random() < 0.2 else None,
            tolerations=frozenset(["spot"] if chance.random() < 0.3 else []),
            max_per_node=chance.choice([None] * 9 + [1]),
        )
        for name in "abc"[: chance.choice([1, 1, 2, 3])]
    ]


@pytest.mark.parametrize("tuning", [Tuning(), SAMPLED, OUT_OF_BUDGET], ids=["default", "sampled", "out of budget"])
@pytest.mark.parametrize("seed", SEEDS)
def test_the_invariants_hold_through_any_events(seed, tuning):
    chance = Random(seed)
    story = story_with_roles(chance)
    story.tuning = replace(tuning, gang_starvation_threshold=2 * MINUTE)
    story.pool_settings = {"starvation_threshold": 10 * MINUTE}
    story.may_run_out_of_budget = tuning is OUT_OF_BUDGET
    for minute in range(1, 40):
        for _ in range(chance.choice([0, 1, 2, 3])):
            submit_random(story, chance, chance.choice([3, 15, 60]), random_roles(story, chance))
        disturb(story, chance)
        story.cycle()
        check_nodes(story)
        check_limits_of_new_runs(story)
        for name, job in story.jobs.items():
            if tuning == Tuning() and any(job.id == waiting.id for waiting in story.waiting[:3]):
                assert story.why_waiting(name).code != "next"
        story.now = minute * MINUTE
    assert story.starts


@pytest.mark.parametrize("seed", SEEDS)
def test_preemption_never_loops(seed):
    chance = Random(seed)
    story = story_with_roles(chance)
    story.tuning = Tuning(allowance=10**9, interruption_growth=1)  # cost must not be what ends it
    for minute in range(1, 25):
        submit_random(story, chance, 10**6, random_roles(story, chance))
        story.at(minute)
    settled = len(story.through(1500, step=30).stops)
    assert len(story.through(2100, step=30).stops) == settled


def fits_somehow(roles, free):
    """Tries every node for every worker. `free` has each node's GPUs and CPU."""
    workers = [each for each in roles for _ in range(each.count)]
    for names in product(free, repeat=len(workers)):
        there = {name: [each for each, at in zip(workers, names, strict=True) if at == name] for name in free}
        if all(
            sum(each.resources.gpus for each in there[name]) <= gpus
            and sum(each.resources.cpu for each in there[name]) <= cpu
            and all(each.nodes is None or name in each.nodes for each in there[name])
            for name, (gpus, cpu) in free.items()
        ):
            return True
    return False


def test_the_packing_of_roles_nearly_always_finds_a_place_if_there_is_one():
    chance, possible, found = Random(1), 0, 0
    for _ in range(int(os.environ.get("PACKINGS", 400))):
        story = Story(racks(2, 1), [team("A", 0)])
        free = {node.name: (chance.choice([3, 4, 6, 8]), chance.choice([64_000, 128_000])) for node in story.nodes}
        for name, (gpus, cpu) in free.items():
            story.running(f"A-{name}", f"1x{8 - gpus}", name, cpu=128_000 - cpu)
        roles = [
            role(
                name,
                f"{chance.randint(1, 2)}x{chance.randint(0, 5)}",
                cpu=chance.choice([0, 30_000, 60_000]),
                nodes=chance.choice([None, None, None, "n1", "n2 n3"]),
            )
            for name in "abc"[: chance.randint(2, 3)]
        ]
        nodes, is_possible = place(story.snapshot(), story.job("A", roles), POOL, 0), fits_somehow(roles, free)
        assert is_possible or not nodes
        possible, found = possible + is_possible, found + bool(nodes)
    assert found >= 0.99 * possible > 100


@pytest.mark.parametrize("tuning", [Tuning(), SAMPLED], ids=["default", "sampled"])
def test_a_gang_of_roles_inside_its_guarantee_gets_its_place_at_once(tuning):
    """All that runs is borrowed, so any gang that the empty cluster would hold can be given room."""
    missed = []
    for seed in range(int(os.environ.get("GUARANTEES", 12))):
        chance = Random(seed)
        nodes = [replace(node, capacity=node.capacity | {NIC: 8}) for node in racks(3, 3, 3, 2, per_block=2)]
        story = Story([*nodes, *[cpu_node("cpu")][: seed % 2]], [team("A", 88), team("B", 0)], True, tuning=tuning)
        for _ in range(40):
            story.submit(f"B{len(story.jobs)}", random_roles(story, chance), saves_on_notice=chance.random() < 0.5)
        roles = [role("main", chance.choice(["1x8", "2x8", "4x8", "3x4", "9x1"])), *random_roles(story, chance)]
        is_refused = story.at(1).submit("A1", roles, **chance.choice([{}, {}, RACK]))
        if not is_refused and story.jobs["A1"] in story.through(1).waiting:
            missed.append(seed)
    assert missed == []
