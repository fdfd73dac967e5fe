"""The engine's invariants on nodes with MIG and time slices. Each decision is verified, and each cycle is run twice."""

import os
from random import Random

import pytest

from tests.support.engine.random_flavors import check, disturb, random_story, submit_random
from tests.support.engine.story import MINUTE

HOLD_THAT_A_NEWER_ONE_ALLOWS = 142
SEEDS = {*range(int(os.environ.get("FLAVOR_SEEDS", 8))), HOLD_THAT_A_NEWER_ONE_ALLOWS}


@pytest.mark.parametrize("seed", sorted(SEEDS))
def test_the_invariants_hold_across_flavors(seed):
    chance = Random(seed)
    story = random_story(chance)
    for minute in range(1, 45):
        for _ in range(chance.choice([1, 1, 2, 3])):
            submit_random(story, chance)
        disturb(story, chance)
        story.cycle()
        check(story)
        story.now = minute * MINUTE
    assert story.starts
