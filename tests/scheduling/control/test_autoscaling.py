"""Autoscaling in the live portal. Nodes take a minute to come, so a job that asks at minute 2 starts at minute 3."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from scheduling.actions.fleet.maintenance import plan_maintenance
from scheduling.actions.jobs.cancel import cancel_job
from scheduling.actions.jobs.rules import NeverFits
from scheduling.clusters.capabilities import AutoscalerUnavailable, ScaleUpStatus
from scheduling.clusters.simulated.autoscaler import SimulatedAutoscaler
from scheduling.control.backends import AutoscalerStore
from scheduling.control.tenants.tenancy import load_desired_tenancy
from scheduling.manifests.tenancy.kueue import kueue_manifests
from scheduling.manifests.tenancy.namespace import gpu_limit
from scheduling.models import ClusterStatus, Node, ScaleUp
from scheduling.queries.queue import autoscaling
from tenants.actions.fleet import save_cluster, save_pool
from tenants.actor import COMMAND_LINE
from tenants.errors import Invalid
from tenants.models import AuditEntry, Cluster


class UnrulyAutoscaler(SimulatedAutoscaler):
    says = fault = None  # a Progress and a message, in place of any nodes; why it cannot be used
    most_joined = None

    def requests(self):
        if self.fault:
            raise AutoscalerUnavailable(self.fault)
        told = dict(zip(("progress", "message"), self.says or (), strict=False))
        return {key: replace(seen, **told) for key, seen in super().requests().items()}

    def added_nodes(self, busy):
        return () if self.says else super().added_nodes(busy)[: self.most_joined]


@pytest.fixture
def growing(make_scenario):
    """Returns a world whose pool has two nodes and may scale up. Unless it is told otherwise, a job fills both."""

    def build(max_size=48, full="2x8", pool=None, **teams):
        scenario = make_scenario(
            nodes=2, pool={"max_size": max_size, **(pool or {})}, **{"a": (16, None), "b": (0, None)} | teams
        )
        scenario.cluster.autoscaler = scenario.scaler = UnrulyAutoscaler(
            AutoscalerStore(lab := Cluster.objects.get()), lab, timezone.now
        )
        if full:
            scenario.submit("Afull", full)
        return scenario

    return build


def asks():
    return list(ScaleUp.objects.order_by("pk").values_list("job__name", "nodes", "state"))


def test_a_pool_grows_only_for_an_elastic_jobs_fewest_workers(growing, monkeypatch):
    scenario, sent = growing(), []
    request = scenario.scaler.request
    monkeypatch.setattr(scenario.scaler, "request", lambda desired: sent.append(desired) or request(desired))
    scenario.submit("B1", "8x8", min_workers=2)

    scenario.at(4)

    assert (asks(), [pod_set.count for pod_set in sent[0].pod_sets]) == ([("B1", 2, "used")], [2])
    assert scenario.attempts("B1")[0].workers == 2


def test_a_pool_grows_for_a_selector_that_only_some_of_its_nodes_match(growing):
    scenario = growing()
    first, second = scenario.cluster.nodes
    scenario.cluster.nodes = replace(first, labels={**first.labels, "zone": "east"}), second
    scenario.settle()
    scenario.submit("Bzone", "1x8", node_selector={"zone": "east"})
    scenario.submit("Bhost", "1x8", node_selector={"kubernetes.io/hostname": first.name})
    with pytest.raises(NeverFits, match="rule out all nodes"):
        scenario.submit("Btypo", "1x8", node_selector={"zone": "eats"})
    scenario.skip_to(2)
    assert asks() == [("Bzone", 1, "requested")]


@pytest.mark.parametrize("closed", [[], ["h100"]])
def test_no_nodes_are_requested_for_a_job_that_maintenance_would_keep_off_them(growing, closed):
    scenario = growing()
    window = {"starts_at": scenario.time(180), "ends_at": scenario.time(240), "reason": "Firmware"}
    plan_maintenance({"cluster": "lab", "nodes": closed, **window}, actor=COMMAND_LINE)
    scenario.submit("Blong", "1x8")
    scenario.submit("Bshort", "1x8", time_limit="1h")
    scenario.skip_to(2)
    assert asks() == [("Bshort", 1, "requested")]
    assert scenario.wait("Blong").text.endswith("as maintenance would close new ones in h100 too.")


def test_a_pool_with_no_nodes_grows_for_a_selector_that_it_does_not_contradict(growing):
    scenario = growing(full=None, pool={"node_gpus": 8, "node_cpu": 64, "node_memory": "512Gi"})
    scenario.cluster.nodes = ()
    scenario.settle()
    scenario.submit("Bx86", "1x8", node_selector={"kubernetes.io/arch": "amd64"})
    with pytest.raises(NeverFits, match="rule out all nodes"):
        scenario.submit("Bother", "1x8", node_selector={"nvidia.com/gpu.product": "A100"})
    scenario.skip_to(2)
    assert asks() == [("Bx86", 1, "requested")]


def test_a_pool_grows_for_a_job_that_has_waited_and_shrinks_after_it(growing):
    scenario = growing()
    scenario.submit("Bgang", "2x8", minutes=5)
    assert "it asks for 2 more nodes in h100" in scenario.skip_to(1.9).wait("Bgang").text
    assert asks() == []

    assert scenario.skip_to(2).wait("Bgang").code == "scaling_up"
    with CaptureQueriesContext(connection) as queries:
        scenario.world.cycle()
    writes = [query["sql"] for query in queries if query["sql"].startswith(("INSERT", "UPDATE", "DELETE"))]
    assert [sql for sql in writes if "clusterstatus" not in sql] == []
    admin = Client(headers={"Authorization": f"Bearer {scenario.world.token('admin')}"})
    admin.force_login(scenario.world.user("admin"))
    [listed] = admin.get("/api/v1/scale-ups/?state=requested&pool=h100").json()["results"]
    assert (listed["job"], listed["tenant"], listed["gpus"]) == (scenario.job("Bgang").pk, "b", 16)
    assert "Growing" in admin.get("/admin/fleet/").text

    scenario.skip_to(3).settle()
    assert scenario.attempts("Bgang")[0].nodes == ["added-001", "added-002"]
    assert (asks(), scenario.scaler.requests()) == ([("Bgang", 2, "used")], {})
    audited = AuditEntry.objects.filter(action__startswith="scale_up").order_by("pk")
    assert [entry.action for entry in audited] == ["scale_up.request", "scale_up.provision", "scale_up.use"]
    assert scenario.job("Bgang").events.filter(action="scale_up").count() == 3
    scenario.skip_to(8).skip_to(17.9)
    assert Node.objects.count() == 4
    scenario.skip_to(18)
    assert Node.objects.count() == 2


def test_a_gang_whose_nodes_have_come_does_not_wait_for_a_closer_place(growing):
    scenario = growing(full="1x8")
    scenario.submit("Bgang", "2x8")

    scenario.skip_to(2).skip_to(3).settle()
    assert asks() == [("Bgang", 1, "used")]
    assert len({Node.objects.get(name=name).domains[-1] for name in scenario.attempts("Bgang")[0].nodes}) == 2


def test_a_job_has_no_estimate_that_lies_past_its_request_for_nodes(growing):
    scenario = growing(full=None, pool={"grow_after": "30m"})
    scenario.submit("Ashort", "1x8", time_limit="1m")
    scenario.submit("Along", "1x8", time_limit="5h")
    scenario.submit("Bsmall", "1x8")
    scenario.submit("Bgang", "2x8")

    small, gang = scenario.wait("Bsmall"), scenario.wait("Bgang")
    assert (small.figures["asks_in_seconds"], gang.figures["asks_in_seconds"]) == (1800, 1800)
    assert (bool(small.estimated_start), gang.estimated_start) == (True, None)


def test_jobs_share_a_coming_node_and_all_requests_count_against_quota_and_the_maximum(growing):
    scenario = growing(max_size=40, c=(0, 8))
    for name, shape in (("B1", "1x4"), ("B2", "1x4"), ("C1", "1x8"), ("C2", "1x8"), ("Bbig", "2x8")):
        scenario.submit(name, shape)
    scenario.skip_to(2)
    assert asks() == [("B1", 1, "requested"), ("C1", 1, "requested")]
    assert (scenario.wait("B2").code, scenario.wait("C2").code) == ("scaling_up", "limit")
    assert "has or awaits 32 GPUs, and 16 more would pass its maximum of 40" in scenario.wait("Bbig").text
    scenario.skip_to(3).settle()
    assert [scenario.job(name).state for name in ("B1", "B2", "C1", "C2")] == ["running"] * 3 + ["waiting"]
    assert len(asks()) == 2


def test_a_job_larger_than_the_pool_keeps_its_free_and_its_new_nodes_until_the_last_has_come(growing):
    scenario = growing(max_size=32, full=None, c=(0, None))
    with pytest.raises(NeverFits, match="all of h100 holds 4"):
        scenario.submit("Bhuge", "5x8")
    tenancy = load_desired_tenancy(Cluster.objects.get(), scenario.clock.now)
    root = next(found for found in kueue_manifests(tenancy, "us", "model") if found["kind"] == "Cohort")
    assert root["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]["nominalQuota"] == 32 - 16
    assert gpu_limit(next(team for team in tenancy.tenants if team.name == "b"), tenancy) == 32

    scenario.submit("Bbig", "4x8")
    assert scenario.wait("Bbig").code == "capacity"
    scenario.scaler.most_joined = 1
    scenario.skip_to(2).skip_to(3).submit("Csmall", "1x1")
    assert "1 joined so far" in scenario.wait("Bbig").text
    assert "kept for a job that is waiting for new nodes" in scenario.wait("Csmall").text
    scenario.scaler.most_joined = None
    scenario.settle()
    assert (scenario.job("Bbig").state, scenario.job("Csmall").state, asks()[0][1]) == ("running", "waiting", 2)


def test_a_guarantee_takes_room_that_a_request_counted_on_and_the_pool_stays_within_its_maximum(growing):
    scenario = growing(max_size=32, full=None)
    scenario.submit("Bbig", "4x8")
    scenario.skip_to(2).submit("Aowed", "1x8")
    assert scenario.job("Aowed").state == "running"
    assert (asks(), scenario.scaler.requests()) == ([("Bbig", 2, "withdrawn")], {})


def test_a_pool_with_no_nodes_grows_by_its_declared_shape(growing):
    scenario = growing(full=None)
    scenario.cluster.nodes = ()
    scenario.submit("Bfirst", "3x2")
    assert "until an admin gives the shape of its nodes" in scenario.skip_to(2).wait("Bfirst").text
    with pytest.raises(Invalid, match="together"):
        save_pool(scenario.world.pool(), {"node_gpus": 4}, actor=COMMAND_LINE)
    save_pool(scenario.world.pool(), {"node_gpus": 4, "node_cpu": 32, "node_memory": "256Gi"}, actor=COMMAND_LINE)
    with pytest.raises(NeverFits, match="have 4 at most"):
        scenario.submit("Bwide", "1x8")
    scenario.settle()
    scenario.skip_to(3)
    assert scenario.attempts("Bfirst")[0].nodes == ["added-001", "added-001", "added-002"]


def test_jobs_that_fit_in_the_room_of_idle_jobs_wait_for_it_and_the_rest_request_nodes(growing, monkeypatch):
    scenario = growing(full="1x8")
    scenario.submit("Aidle", "1x8")
    monkeypatch.setattr(
        autoscaling, "list_idle_attempts", lambda *_: [SimpleNamespace(attempt=scenario.attempts("Aidle")[0])]
    )
    scenario.submit("B1", "1x8")
    scenario.submit("B2", "1x8")
    assert "stopping idle jobs will make the room" in scenario.skip_to(2).wait("B1").text
    assert asks() == [("B2", 1, "requested")]


def test_no_nodes_are_requested_for_a_job_that_requires_one_rack(growing):
    scenario = growing(full="1x8")
    scenario.submit("Btight", "2x8", topology={"level": "rack", "required": True})
    assert "cannot be promised to share one rack" in scenario.skip_to(2).wait("Btight").text
    assert asks() == []


def test_an_unmet_request_lasts_until_the_deadline_and_each_failure_doubles_the_backoff(growing):
    scenario = growing(pool={"grow_deadline": "10m"})
    scenario.scaler.says = ScaleUpStatus.PENDING, "Out of stock"
    scenario.submit("Bgang", "2x8")
    assert "It says: Out of stock." in scenario.skip_to(2).skip_to(11.9).wait("Bgang").text
    assert "the next is made in 5 min" in scenario.skip_to(12).wait("Bgang").text
    assert (asks(), scenario.scaler.requests()) == ([("Bgang", 2, "failed")], {})
    for minute, news in ((17, ScaleUpStatus.FAILED), (27, ScaleUpStatus.EXPIRED), (47, ScaleUpStatus.REVOKED)):
        scenario.scaler.says = news, "No"
        scenario.skip_to(minute - 0.1).skip_to(minute)
    failed = ScaleUp.objects.filter(state="failed").order_by("pk")
    assert [(scenario.minute(row.requested_at), scenario.minute(row.retry_at)) for row in failed] == [
        *((2, 17), (17, 27), (27, 47), (47, 87))
    ]


@pytest.mark.parametrize("event", ["cancel", "room", "limit", "off", "lower", "released"])
def test_a_request_that_is_no_longer_needed_is_deleted(growing, event):
    scenario = growing()
    scenario.submit("Bgang", "2x8")
    assert len(scenario.skip_to(2).scaler.requests()) == 1
    scenario.scaler.says = ScaleUpStatus.PENDING, ""
    {
        "cancel": lambda: cancel_job(scenario.job("Bgang"), actor=COMMAND_LINE),
        "room": lambda: cancel_job(scenario.job("Afull"), actor=COMMAND_LINE),
        "limit": lambda: scenario.change("b", {"guaranteed": 0, "limit": 8}),
        "off": lambda: save_pool(scenario.world.pool(), {"max_size": None}, actor=COMMAND_LINE),
        "lower": lambda: save_pool(scenario.world.pool(), {"max_size": 24}, actor=COMMAND_LINE),
        "released": lambda: save_cluster(Cluster.objects.get(), {"mode": "released"}, actor=COMMAND_LINE),
    }[event]()
    scenario.settle()
    assert (asks(), scenario.scaler.requests()) == ([("Bgang", 2, "withdrawn")], {})


def test_an_observed_cluster_keeps_its_request_until_it_is_managed_again(growing):
    scenario = growing()
    scenario.submit("Bgang", "2x8")
    before = scenario.skip_to(2).scaler.requests()
    save_cluster(Cluster.objects.get(), {"mode": "observe"}, actor=COMMAND_LINE)
    scenario.settle()
    assert (asks(), scenario.scaler.requests()) == ([("Bgang", 2, "withdrawn")], before)
    save_cluster(Cluster.objects.get(), {"mode": "manage"}, actor=COMMAND_LINE)
    scenario.settle()
    assert list(scenario.scaler.requests()) == [ScaleUp.objects.open().get().key]


def test_a_cluster_that_cannot_grow_says_why_and_goes_on_scheduling(growing):
    scenario = growing(full="1x8")
    scenario.scaler.fault = "It lacks the rights."
    scenario.submit("Bgang", "2x8")
    assert scenario.skip_to(2).wait("Bgang").text.endswith("No nodes can be requested. It lacks the rights.")
    scenario.submit("Aother", "1x8")
    assert (asks(), scenario.job("Aother").state, ClusterStatus.objects.get().error) == ([], "running", "")
    scenario.scaler.fault = None
    scenario.skip_to(3).settle()  # one cycle finds the fault gone, and the next asks
    assert asks() == [("Bgang", 2, "requested")]
