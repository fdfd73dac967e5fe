"""Pending reasons that depend on more than the engine's snapshot."""

from datetime import timedelta

import pytest

from scheduling.models import Cordon, Node
from scheduling.queries.queue.dry_run import dry_run
from tenants.actions.quotas.requests import approve_request, request_quota


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"cordoned": True}, "is cordoned"),
        ({"cordoned": True, "has_fault": True}, "is closed for a GPU fault"),
        ({"cordoned": True, "recut": "draining"}, "is closed for a layout change"),
        ({"stuck_run": "r7"}, "is quarantined"),
        ({"drains": True}, "is being drained"),
        ({"drains": False}, "is cordoned"),
    ],
)
def test_the_dry_run_names_what_has_closed_the_only_node(make_scenario, change, words):
    scenario, node = make_scenario(nodes=1, a=(8, 8)), Node.objects
    if "drains" in change:
        Cordon.objects.create(cluster=node.get().cluster, node=node.get().name, since=scenario.clock.now, **change)
    else:
        node.update(**change)

    forecast = dry_run(scenario.values("A1", "1x8", "critical"), actor=scenario.world.actor("a-lead"))

    assert (forecast.code, forecast.text.endswith(f"{node.get()} {words}.")) == ("nodes_closed", True)


def test_a_job_that_needs_whole_gpus_of_a_mig_node_is_told_of_the_layout(make_scenario):
    scenario = make_scenario(nodes=2, a=(16, 16))
    Node.objects.filter(pk=Node.objects.first().pk).update(gpus=4, split_cards=4, slices={"shared-4": 16})

    forecast = dry_run(scenario.values("A1", "2x8"), actor=scenario.world.actor("a-member"))

    assert (forecast.verdict, forecast.code) == ("later", "pool_too_small")
    assert forecast.text.startswith("It needs 2 workers with 8 whole GPUs, and the present layouts of h100 hold 1.")


def test_a_job_that_only_a_later_grant_allows_is_told_of_it(make_scenario):
    scenario = make_scenario(nodes=2, a=(8, 8))
    values = {
        "pool": "h100",
        "guaranteed": 8,
        "reason": "A deadline",
        "starts_at": scenario.clock.now + timedelta(days=2),
    }
    asked = request_quota(scenario.world.tenant("a"), values, actor=scenario.world.actor("a-lead"))
    approve_request(asked, {}, actor=scenario.world.actor("admin"))
    scenario.submit("A1", "2x8")

    assert scenario.wait("A1").text.endswith("A grant of more quota in h100 begins in 2 d, which may let it start.")


def test_the_dry_run_knows_that_an_image_is_backing_off(make_scenario):
    scenario = make_scenario(nodes=2, a=(16, 16))
    scenario.cluster.unpullable.add("train:1")
    scenario.submit("A1", "1x8")
    while scenario.job("A1").state != "waiting":
        scenario.at(scenario.minute(scenario.clock.now) + 0.25)

    assert (
        dry_run(scenario.values("A2", "1x8"), actor=scenario.world.actor("a-member")).code == scenario.wait("A1").code
    )
    assert scenario.wait("A1").code == "image_backoff"
