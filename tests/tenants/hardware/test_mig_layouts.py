"""MIG geometry, against NVIDIA's figures."""

import json
from collections import Counter
from dataclasses import replace
from itertools import product

import pytest

from tenants.hardware.accelerators import CARDS, get_card, resource_for_device, why_illegal
from tenants.hardware.mig_layouts import (
    Layout,
    inferred_layout,
    legal_mixes,
    maximal_mixes,
    maximal_placements,
    normalise_mix,
)
from tests.support.external import shared

A100, A30 = get_card("A100-40GB"), get_card("A30")


@pytest.mark.parametrize(
    ("without", "placed", "mixes"), [({"1g.10gb", "1g.5gb+me"}, 19, 14), ({"1g.5gb+me"}, 78, 38), (set(), 239, 64)]
)
def test_the_a100_has_19_maximal_layouts_of_its_five_classic_profiles(without, placed, mixes):
    found = maximal_placements(replace(A100, profiles=tuple(p for p in A100.profiles if p.name not in without)))
    assert (len(found), len({normalise_mix(p.name for p, _ in placement) for placement in found})) == (placed, mixes)


@pytest.mark.parametrize("card", [A30, A100], ids=lambda card: card.name)
def test_sums_and_starts_agree_on_which_mixes_are_legal(card):
    names = [profile.name for profile in card.profiles]
    tried = (dict(zip(names, n, strict=True)) for n in product(*(range(p.max_per_card + 1) for p in card.profiles)))
    assert {normalise_mix(mix) for mix in tried if not why_illegal(card, mix)} == {(), *legal_mixes(card)}
    assert all(any(Counter(mix) <= Counter(full) for full in maximal_mixes(card)) for mix in legal_mixes(card))


def test_the_cards_agree_with_the_reference():
    models = json.loads(shared("data/mig-profiles.json").read_text())["models"].values()
    assert {get_card(model["product_labels"][0]) for model in models} == set(CARDS)
    for model in models:
        (card,) = set(map(get_card, model["product_labels"]))
        assert (card.compute_slices, card.memory_slices) == (model["compute_slices"], model["memory_slices"])
        keys = ("compute_slices", "memory_slices", "max_count", "starts", "media_extensions", "mixed_resource")
        assert {
            p.name: [
                p.compute_slices,
                p.memory_slices,
                p.max_per_card,
                list(p.starts),
                p.has_media_engines,
                resource_for_device(p.name),
            ]
            for p in card.profiles
        } == {profile["name"]: [profile[key] for key in keys] for profile in model["profiles"]}


def test_a_layout_is_inferred_from_what_a_node_advertises():
    full = maximal_mixes(A100)
    for mixes in [[mix] * 8 for mix in full] + [[*full[start::7], ()] for start in range(7)]:
        layout = Layout.of(mixes)
        found = inferred_layout(A100, layout.gpus, layout.cards - layout.gpus, layout.slices)
        assert (found.devices, found.cards, found.why_illegal(A100)) == (layout.devices, layout.cards, "")
        assert len(set(mixes)) > 1 or found == layout == Layout.from_json(layout.to_json())
    assert inferred_layout(A100, 0, 2, {"shared-4": 8}) == Layout.time_sliced(2, 4)
    assert inferred_layout(A100, 0, 2, {"4g.20gb": 3}) is None
