"""Locality inside a node, and pods that cannot be scheduled, on the simulated cluster."""

from itertools import product

import pytest
from django.urls import reverse

from scheduling.actions.jobs.rules import NeverFits
from scheduling.engine.state.hosts import fit_in_worst_case
from scheduling.engine.types import Zones
from scheduling.models import Attempt
from tenants.actions.platform_file import apply_platform
from tenants.actor import COMMAND_LINE
from tenants.errors import Invalid

NUMA = {"within": "numa", "required": True}
DRA = {"allocation": "dra"}


def page(client, scenario, username, route, *args):
    client.force_login(scenario.world.user(username))
    return " ".join(client.get(reverse(route, args=args)).text.split())


def test_the_worst_case_fit_holds_whichever_zones_unobserved_workers_took():
    for free, taken, width in product(product(range(5), repeat=2), range(5), (2, 3, 4)):
        outcomes = [(free[0] - first, free[1] - taken + first) for first in range(taken + 1)]
        places = [left // width + right // width for left, right in outcomes if min(left, right) >= 0]
        for workers in range(1, 4) if places else ():
            spare = sum(free) - taken - workers * width
            assert fit_in_worst_case(Zones("numa", (4, 4), free), [width] * workers, spare) == (min(places) >= workers)


def test_a_job_that_requires_a_zone_waits_for_one_and_one_that_prefers_it_does_not(make_scenario, client):
    scenario = make_scenario(nodes=1, cluster=DRA, group={"inside": "numa-2"}, a=(8, 8))
    for name, minutes in (("A1", 1), ("A2", 5), ("A3", 1), ("A4", 60)):
        scenario.submit(name, "1x2", minutes=minutes)
    scenario.skip_to(2).submit("A5", "1x4", locality=NUMA)
    assert scenario.wait("A5").text.startswith("4 GPUs are free, but with numa locality they make 0 of the 1 places")
    scenario.submit("A6", "1x3", locality={"within": "numa"}, minutes=1)
    assert "<strong>Not guaranteed:</strong> GPUs on one NUMA" in page(
        client, scenario, "a-member", "job", scenario.job("A6").pk
    )

    assert scenario.skip_to(4).skip_to(6).runs("A5") == [(6, None, [1])]
    told = "Guaranteed:</strong> each worker’s GPUs on one NUMA node, by a constraint on its DRA claim"
    assert told in page(client, scenario, "a-member", "job", scenario.job("A5").pk)
    answer = client.get(f"/api/v1/jobs/{scenario.job('A5').pk}/", headers=bearer(scenario)).json()
    assert answer["attempts"][0]["locality"] == [{"asked": "numa", "by": ["dra"]}]
    assert answer["spec"]["locality"] == {**NUMA, "pcie_generation": None}


def bearer(scenario):
    return {"Authorization": f"Bearer {scenario.world.token('a-member')}"}


def test_a_reclaim_preempts_enough_jobs_to_be_sure_of_a_numa_zone(make_scenario):
    scenario = make_scenario(nodes=1, cluster=DRA, group={"inside": "numa-2"}, a=(4, 8), b=(0, 8))
    for number in range(8):
        scenario.submit(f"B{number}", "1x1")
    scenario.skip_to(1).submit("A1", "1x3", locality=NUMA)
    assert len(scenario.notices()) == 5  # four could be two from each zone
    assert (scenario.skip_to(3).runs("A1"), scenario.job("A1").state) == ([(3, None, [1])], "running")


def test_a_job_from_the_form_selects_nodes_by_nvlink_and_pcie_generation(make_scenario, client):
    scenario = make_scenario(
        nodes=1, group={"inside": "pcie-4"}, more=[{"nodes": 1, "inside": "nvswitch pcie-5"}], a=(16, 16)
    )
    client.force_login(scenario.world.user("a-member"))
    form = {"name": "A1", "image": "train:1", "gpus": 6, "locality.within": "nvlink", "locality.pcie_generation": 5}
    client.post(reverse("job-new"), form)
    scenario.settle()
    scenario.submit("A2", "1x6", locality={"within": "nvlink", "pcie_generation": 4})
    got = [(a.nodes, [each["by"] for each in a.locality]) for a in Attempt.objects.all()]
    assert got == [(["node-002"], [["nvswitch"], ["label"]]), (["node-001"], [[], ["label"]])]


def test_locality_that_no_node_guarantees_is_refused_with_the_cause(make_scenario):
    scenario = make_scenario(nodes=1, cluster=DRA, group={"inside": "numa-2 pcie-4"}, a=(8, 8))
    for refusal, shape, fields, cause in (
        (NeverFits, "1x8", {"locality": NUMA}, "8 GPUs in one numa zone, but the largest in h100 has 4"),
        (NeverFits, "1x2", {"locality": {"pcie_generation": 5, "required": True}}, "pcie-5 locality, which no node"),
        (Invalid, "1x2", {"locality": {"required": True}}, "Give this, or pcie_generation"),
        (Invalid, "1x2", {"locality": {"within": "socket"}}, "The choices are numa, pcie-root, nvlink"),
        (Invalid, "1x1", {"locality": NUMA, "mig": "1g.10gb"}, "only for whole GPUs"),
        (Invalid, "1x1", {"shared": True}, "offers no time slices"),
    ):
        with pytest.raises(refusal, match=cause):
            scenario.submit("A1", shape, **fields)
    for change, cause in (
        ({"pools": [{"name": "h100", "max_size": 16}]}, "cannot ask for nodes"),
        ({"clusters": [{"name": "lab", "queueing": "volcano"}]}, "native or kueue"),
    ):
        with pytest.raises(Invalid, match=cause):
            apply_platform(change, actor=COMMAND_LINE)


def test_a_job_whose_pods_stay_unschedulable_is_flagged_and_then_released(make_scenario, client):
    scenario = make_scenario(nodes=1, a=(8, 8))
    scenario.submit("A1", "1x8", env={"SIMULATED_UNSCHEDULABLE": "<no> device"})
    scenario.submit("A2", "1x8", minutes=1)
    assert "cannot be scheduled" not in page(client, scenario, "admin", "home")
    scenario.skip_to(1)
    assert "holds quota while its pods cannot be scheduled" in page(client, scenario, "admin", "home")
    shown = page(client, scenario, "a-member", "job", scenario.job("A1").pk)
    assert "the cluster cannot schedule its pods" in shown
    assert "&lt;no&gt; device" in shown

    scenario.skip_to(5).settle()
    assert (scenario.job("A1").state, scenario.job("A1").failures, scenario.runs("A2")) == (
        "waiting",
        0,
        [(5, None, [1])],
    )
    for minute in (8, 14, 17, 23):
        scenario.skip_to(minute).settle()
    assert [attempt.outcome for attempt in scenario.attempts("A1")] == ["unschedulable"] * 3
    assert (scenario.job("A1").state, "<no> device" in scenario.job("A1").message) == ("failed", True)
