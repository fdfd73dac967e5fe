"""Connecting a cluster through the API."""

from scheduling import tasks
from scheduling.clusters.base import TenancyChange
from scheduling.clusters.findings import problem
from scheduling.clusters.survey import Survey
from tests.support.api_client import Api
from tests.support.doctor import ROBOTS


def test_a_program_can_take_a_cluster_from_its_first_report_to_managing(world, edge, inspector_results):
    admin, path = Api(world.token("admin")), "clusters/edge/"
    inspector_results.run_checks = [problem("c", "Broken.", "Mend it.")]
    inspector_results.survey = Survey({"NVIDIA-L4": 8}, tenants=[ROBOTS])
    inspector_results.preview = [TenancyChange("create", "Namespace", "", "robots", "robots", "+kind: Namespace")]
    assert admin.get(f"{path}doctor/").json["made_at"] is None
    tasks.make_reports()

    assert admin.get(f"{path}doctor/").json["findings"][0]["found"] == "Broken."
    assert admin.get(f"{path}diff/").json["changes"][0]["diff"] == "+kind: Namespace"
    assert admin.get(f"{path}import/").json["document"]["tenants"][0]["name"] == "robots"
    assert admin.post(f"{path}mode/", {"mode": "manage"}).problem[:2] == (409, "not_ready")
    assert [admin.post(f"{path}import/").json["changes"] for _ in range(2)] == [3, 0]

    inspector_results.run_checks = []
    assert admin.post(f"{path}check/").status == 202
    assert not admin.get(f"{path}doctor/").json["is_current"]
    tasks.make_reports()
    assert admin.post(f"{path}mode/", {"mode": "manage"}).status == 204
    assert admin.get(f"{path}doctor/").json["mode"] == "manage"
