"""The fairness report: entitlements, preemptions, and CPU and memory per GPU."""

from collections import namedtuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scheduling.reports.fairness.report import build_fairness_report
from scheduling.reports.fairness.shares import divide_gpus
from tenants.actor import COMMAND_LINE

amounts = st.integers(0, 64)
Claim = namedtuple("Claim", "demand guarantee weight")


def divide(gpus, claims):
    """Returns what each claim gets of one slot's GPUs."""
    demands, guarantees, weights = np.array(claims, float).reshape(-1, 3, 1).transpose(1, 0, 2)
    return divide_gpus(np.array([gpus]), demands, guarantees, weights)[:, 0].tolist()


def test_guarantees_come_first_and_the_rest_goes_by_weight_to_those_with_demand():
    assert divide(30, [Claim(2, 10, 1), Claim(99, 4, 1), Claim(99, 0, 2)]) == pytest.approx([2, 12, 16])
    assert divide(6, [Claim(8, 8, 1), Claim(4, 4, 9)]) == pytest.approx([4, 2])


@given(amounts, st.lists(st.builds(Claim, amounts, amounts, st.floats(0.001, 1000)), max_size=5))
def test_gpus_are_divided_up_to_the_demand_and_no_further(gpus, claims):
    parts = divide(gpus, claims)
    assert sum(parts) == pytest.approx(min(gpus, sum(claim.demand for claim in claims)), abs=1e-6)
    assert all(-1e-6 <= part <= claim.demand + 1e-6 for part, claim in zip(parts, claims, strict=True))


def test_a_team_is_short_only_of_what_it_asked_for(make_scenario, visit):
    scenario = make_scenario(nodes=2, a=(0, 16), b=(0, 16), c=(8, 16))
    scenario.submit("A1", "2x8", cpu=128, memory="8Gi")
    scenario.submit("A2", "1x8")  # beyond its limit, so it counts for nothing
    scenario.skip_to(120).submit("B1", "1x8")
    report = build_fairness_report({"start": scenario.zero.isoformat()}, COMMAND_LINE, scenario.time(240))
    shares = {each.tenant.name: (each.asked, each.entitled, each.held) for each in report.shares}
    assert shares == {"a": pytest.approx((64, 48, 64)), "b": pytest.approx((16, 16, 0))}
    assert {each.tenant.name: each.verdict for each in report.shares} == {"a": "over", "b": "under"}
    [resources] = report.resources_per_gpu
    assert (resources.cpus, resources.cpu_ratio, resources.is_heavy) == (16, 1, False)
    scenario.skip_to(240)
    assert "b h100 Short −100%" in visit("admin").open("/admin/fairness/?period=24h").part("share-b-h100")


def test_each_count_of_stops_leads_to_those_stops(make_scenario, visit, client):
    scenario = make_scenario(nodes=1, a=(0, 8), b=(8, 8))
    scenario.submit("A1", "1x1", cpu=64)
    scenario.skip_to(10).submit("B1", "1x8")
    scenario.at(13, step_s=60)
    admin = visit("admin")
    page = admin.open("/admin/fairness/")
    assert page.part("evictions-a").startswith("a 100.0% 1")
    assert "b a Reclaim 1 stop" in page.part("preemptions")
    assert "Heavy 64 4.00×" in page.part("resources-a-h100")
    assert 'href="/admin/fairness/stops/?by=b&amp;tenant=a&amp;rule=reclaim"' in page.html
    assert "Reclaimed: it was borrowing" in admin.open("/admin/fairness/stops/?by=b&tenant=a&rule=reclaim").text
    assert "No such stop" in admin.open("/admin/fairness/stops/?by=a").text
    assert admin.open("/admin/fairness/?period=soon").status == 400
    token = {"Authorization": f"Bearer {scenario.world.token('admin')}"}
    [stop] = client.get("/api/v1/fairness/stops/?rule=reclaim", headers=token).json()["results"]
    assert (stop["tenant"], stop["by"], stop["for_job"]) == ("a", "b", scenario.job("B1").pk)
    assert client.get("/api/v1/fairness/report/", headers=token).json()["disputes"][0]["stops"] == 1
