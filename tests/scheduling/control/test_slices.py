"""MIG and time slices, from submission to the report."""

import pytest

from scheduling.actions.jobs.rules import NeverFits
from scheduling.models import Attempt
from scheduling.queries.fleet.pool_load import list_pool_loads
from scheduling.queries.queue.dry_run import dry_run
from tenants.actions.platform_file import apply_platform
from tenants.actor import COMMAND_LINE
from tenants.errors import Invalid

SEVEN = {"gpus": 2, "mig": {"1g.10gb": 7}}


def test_slices_count_once_in_capacity_quota_and_reclaim(make_scenario):
    scenario = make_scenario(nodes=1, group=SEVEN, a=(1, 2), b=(1, 2))
    for number in range(14):
        scenario.submit(f"B{number}", "1x1", mig="1g.10gb", minutes=60)
    (load,) = list_pool_loads()
    assert (load.slices, load.gpus, load.whole_gpus, load.free) == ({"1g.10gb": 14}, 2, 0, 0)
    assert (scenario.quota_usage("b").used, scenario.quota_usage("b").borrowed) == (1.75, 0.75)

    scenario.skip_to(10).submit("A1", "1x1", mig="1g.10gb")
    assert len(scenario.at(13).notices()) == 1
    assert scenario.runs("A1") == [(12, None, [1])]
    assert "1 × 1g.10gb slice" in Attempt.objects.exclude(reason="").get().message


def test_seven_slices_for_an_hour_are_seven_eighths_of_a_gpu_hour(make_scenario):
    scenario = make_scenario(nodes=1, group=SEVEN, a=(1, 2))
    scenario.submit("A1", "7x1", mig="1g.10gb", minutes=60)
    scenario.skip_to(70)
    assert scenario.quota_usage("a").consumption.spent_hours == 0.875
    assert scenario.job("A1").charged_gpus == scenario.attempts("A1")[0].charged_gpus == 0.875


def test_a_limit_covers_slices_and_whole_gpus_together(make_scenario):
    scenario = make_scenario(nodes=1, group={"mig": {"3g.40gb": 2}}, more=[{"nodes": 1}], a=(0, 2))
    scenario.submit("A1", "1x1")
    for name in ("A2", "A3", "A4"):
        scenario.submit(name, "1x1", mig="3g.40gb")
    assert (scenario.quota_usage("a").used, scenario.quota_usage("a").waiting) == (2, 0.5)
    assert scenario.wait("A4").text == "a holds 2 GPUs in h100, and 0.5 more would pass its limit of 2."


@pytest.mark.parametrize(
    ("memory", "allowed", "device"),
    [
        ("9Gi", [], "1g.10gb"),
        ("10Gi", [], "2g.20gb"),  # a 10gb slice holds less than 10Gi
        ("20Gi", [], "3g.40gb"),
        ("9Gi", ["3g.40gb"], "3g.40gb"),
        ("50Gi", [], ""),
        ("9Gi", ["none"], ""),
    ],
)
def test_gpu_memory_gets_the_smallest_slice_that_holds_it(make_scenario, memory, allowed, device):
    scenario = make_scenario(nodes=1, group={"mig": "3g.40gb + 2g.20gb + 2 x 1g.10gb"}, more=[{"nodes": 1}], a=(8, 8))
    scenario.change("a", mig_profiles=allowed)
    scenario.submit("A1", "1x1", gpu_memory=memory)
    assert scenario.attempts("A1")[0].device == device


def test_a_job_is_refused_only_if_no_layout_could_hold_it(make_scenario):
    scenario = make_scenario(nodes=1, group=SEVEN, a=(1, 2))
    scenario.change("a", mig_profiles=["1g.10gb", "3g.40gb", "1g.5gb"])
    for fields, cause in (
        ({"mig": "1g.5gb"}, "h100 has 1g.10gb, "),
        ({"mig": "2g.20gb"}, "may use only these MIG profiles"),
        ({"gpu_memory": "81Gi"}, "No GPU of its pools is known to have that much: 76 Gi in h100"),
        ({"mig": "1g.10gb", "shared": True}, "only one of"),
    ):
        with pytest.raises(Invalid, match=cause):
            scenario.submit("A0", "1x1", **fields)
    with pytest.raises(NeverFits, match=r"5 3g.40gb slices, but nodes of h100\S* have 4 at most"):
        scenario.submit("A0", "1x5", mig="3g.40gb")

    scenario.submit("A1", "1x1", mig="3g.40gb")
    scenario.submit("A2", "1x1")
    assert scenario.wait("A1").text == "No node of h100 offers 3g.40gb slices now. An admin can change a node's layout."
    assert scenario.job("A2").state == "waiting"
    forecast = dry_run(scenario.values("A3", "1x2", mig="1g.10gb"), actor=scenario.world.actor("a-member"))
    assert (forecast.pool, forecast.text) == (
        "h100",
        "Starts now in h100 with 1g.10gb slices on rack-01, inside the guarantee.",
    )


def test_the_slices_of_one_node_share_its_cpu(make_scenario):
    scenario = make_scenario(nodes=1, group={"cpu": 8, "mig": {"3g.40gb": 1, "1g.10gb": 4}}, a=(8, 8))
    scenario.submit("A1", "1x1", mig="3g.40gb", cpu=6, minutes=5)
    scenario.submit("A2", "1x1", mig="1g.10gb", cpu=6)
    assert scenario.wait("A2").code == "cpu_or_memory"
    assert scenario.at(6, step_s=60).runs("A2") == [(5, None, [1])]


@pytest.mark.parametrize("mixes_teams", [False, True])
def test_a_time_sliced_node_serves_one_team_unless_an_admin_allows_more(make_scenario, mixes_teams):
    scenario = make_scenario(
        nodes=1, group={"gpus": 2, "time_slices": 3}, pool={"mixes_teams": mixes_teams}, a=(1, 2), b=(0, 2), c=(0, 2)
    )
    for name in ("B1", "B2", "B3", "C1"):
        scenario.submit(name, "1x1", shared=True)
    assert (scenario.quota_usage("b").used, scenario.job("C1").state) == (1, "running" if mixes_teams else "waiting")

    scenario.at(1).submit("A1", "1x1", shared=True)
    scenario.at(4)
    assert scenario.runs("A1") == [(1 if mixes_teams else 3, None, [1])]
    assert sorted(name for _, name, _ in scenario.notices()) == ([] if mixes_teams else ["B1", "B2", "B3"])
    assert mixes_teams or scenario.wait("C1").code == "other_team"


def test_gpu_memory_takes_a_slice_in_a_later_pool_before_a_whole_gpu_in_the_first(make_scenario):
    scenario = make_scenario(nodes=1, more=[{"model": "A30", "nodes": 1, "gpus": 1, "mig": {"2g.12gb": 1}}], a=(8, 8))
    pool, quota = {"name": "a30", "cluster": "lab", "model": "A30"}, {"a30": {"guaranteed": 1}}
    apply_platform({"pools": [pool], "tenants": [{"name": "a", "quotas": quota}]}, actor=COMMAND_LINE)
    for name in ("A1", "A2"):
        scenario.submit(name, "1x1", gpu_memory="8Gi", pool=["h100", "a30"])
    assert [scenario.attempts(name)[0].device for name in ("A1", "A2")] == ["2g.12gb", ""]


def test_a_waiting_job_fails_when_its_team_loses_its_profile_and_a_running_one_goes_on(make_scenario):
    scenario = make_scenario(nodes=1, group={"gpus": 1, "mig": {"7g.80gb": 1}}, a=(1, 2))
    for name in ("A1", "A2"):
        scenario.submit(name, "1x1", mig="7g.80gb", minutes=5)
    scenario.change("a", mig_profiles=["1g.10gb"])
    scenario.skip_to(6)
    assert (scenario.job("A1").state, scenario.job("A2").state, scenario.attempts("A2")) == ("succeeded", "failed", [])
    assert scenario.job("A2").message == "a may use only these MIG profiles: 1g.10gb."
