"""Guarantees against a hostile team whose jobs take any amount of a node beside their GPUs."""

import os
from dataclasses import replace
from random import Random

import pytest

from scheduling.engine.tuning import Tuning
from tests.support.engine.random_stories import SAMPLED, check_nodes
from tests.support.engine.story import HIGH, LOW, NORMAL, PROTECTED, Story, racks, role, team

SEEDS = range(int(os.environ.get("SHARE_SEEDS", 12)))
NIC = "example.com/nic"
SHARE = {"cpu": 16_000, "memory": 2**37, NIC: 1}  # of one GPU


def random_fleet(chance, tuning):
    nodes = [replace(node, capacity=node.capacity | {NIC: 8}) for node in racks(*[2] * chance.randint(1, 3))]
    gpus = 8 * len(nodes)
    hostile = chance.randint(1, gpus - 2)
    other = chance.randint(0, (gpus - hostile) // 2)
    teams = [team("A", gpus - hostile - other), team("B", other), team("H", hostile)]
    return Story(nodes, teams, moves=chance.random() < 0.5, tuning=tuning)


def in_shares(name, count, gpus, shares):
    asks = {resource: int(SHARE[resource] * each) for resource, each in shares.items()}
    return role(name, f"{count}x{gpus}", asks, cpu=asks.get("cpu", 0), memory=asks.get("memory", 0))


def modest_roles(chance, gpus):
    return [in_shares("worker", 1, gpus, {resource: gpus * chance.choice([0.5, 1, 1]) for resource in SHARE})]


def greedy_roles(chance):
    gpus, resource = chance.choice([1, 1, 2, 3, 5]), chance.choice(list(SHARE))
    if chance.random() < 0.2:
        return [in_shares("head", 1, 0, {"cpu": chance.uniform(0.1, 8)}), *modest_roles(chance, gpus)]
    shares = chance.choice([gpus * 1.1, gpus + 0.9, chance.uniform(gpus, 8), 8])
    return [in_shares("worker", chance.choice([1, 1, 2]), gpus, {resource: shares})]


def submit(story, chance, tenant, roles):
    name = f"{tenant}{len(story.jobs)}"
    story.submit(name, roles, chance.choice([PROTECTED, HIGH, NORMAL, LOW]), saves_on_notice=chance.random() < 0.5)
    return name


@pytest.mark.parametrize("tuning", [Tuning(), SAMPLED], ids=["default", "sampled"])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_team_gets_its_whole_guarantee_whatever_another_takes(seed, tuning):
    """One-GPU jobs cannot be kept out by fragmentation, so each must start within a grace period."""
    chance = Random(seed)
    story = random_fleet(chance, tuning)
    for _ in range(12):
        submit(story, chance, "H", greedy_roles(chance))
        submit(story, chance, "B", modest_roles(chance, chance.choice([1, 2, 4])))
    story.at(5)
    for number in range(min(10, story.tenants[0].quotas["gpu"].guaranteed)):
        story.submit(name := f"A-{number}", modest_roles(chance, 1))
        submitted = story.now / 60
        story.through(submitted + 2)
        assert name in [started for _, started, _ in story.starts]
        check_nodes(story)
        submit(story, chance, "H", greedy_roles(chance))
        story.at(submitted + 9)
    assert not [name for _, name, _ in story.stops if name.startswith("A")]


@pytest.mark.parametrize("seed", SEEDS)
def test_reclaiming_an_excess_never_loops(seed):
    """No job finishes, and cost deters no stop, so a loop would never end."""
    chance = Random(seed)
    story = random_fleet(chance, Tuning(allowance=10**9, interruption_growth=1))
    story.fair_share = chance.random() < 0.3
    for minute in range(1, 20):
        roles = greedy_roles(chance) if chance.random() < 0.5 else modest_roles(chance, chance.choice([1, 2, 3, 5, 8]))
        submit(story, chance, chance.choice("ABH"), roles)
        story.at(minute)
    settled = len(story.through(1500, step=60).stops)
    assert len(story.through(2100, step=60).stops) == settled
