"""Jobs in pools that have selectors, another vendor's GPUs or adapters, on a simulated cluster."""

from dataclasses import replace

import pytest

from scheduling.actions.fleet.cordons import cordon_nodes
from scheduling.actions.fleet.layouts import request_layout
from scheduling.models import Job, Node
from tenants.actor import COMMAND_LINE
from tenants.errors import Refusal
from tenants.hardware.mig_layouts import Layout
from tests.support.platform_file import apply

EFA = "vpc.amazonaws.com/efa"


def declare(first, second, more=""):
    """Gives the lab's two nodes these zones."""
    groups = (f"{{model: H100-80GB, nodes: 1, labels: {{zone: {zone}}}}}" for zone in (first, second))
    apply(f"clusters: [{{name: lab, fleet: [{', '.join(groups)}, {{gpus: 0, nodes: 1}}]}}]\n{more}")


SPLIT = """
pools:
- {name: h100, selector: {zone: east}}
- {name: west, cluster: lab, model: H100-80GB, selector: {zone: west}}
tenants: [{name: vision, quotas: {west: {guaranteed: 0}}}]
"""


@pytest.fixture
def lab(world):
    declare(
        "east",
        "east",
        "tenants: [{name: vision, quotas: {h100: {guaranteed: 0}}}, {name: speech, quotas: {h100: {guaranteed: 0}}}]",
    )
    world.cycle()
    return world


def nodes_of(job):
    return [attempt.nodes for attempt in job.attempts.live()]


@pytest.mark.parametrize("by_label", [False, True])
def test_a_job_keeps_its_room_on_a_node_that_changes_pool(lab, by_label):
    declare("east", "east", SPLIT) if by_label else declare("east", "west")
    lab.cycle()
    old = lab.submit(workers=2, gpus=6, pool="h100", env={"SIMULATED_RUNTIME": "10m"})
    lab.cycle(2)

    declare("east", "west", "" if by_label else SPLIT)
    lab.cycle()
    large, small = (lab.submit(gpus=gpus, pool="west", time_limit="1m") for gpus in (4, 2))
    lab.run_for(30, step=10)
    assert (nodes_of(old), nodes_of(large), nodes_of(small)) == ([["node-001", "node-002"]], [], [["node-002"]])

    lab.run_for(600, step=100)
    old.refresh_from_db()
    assert (old.state, old.attempts.get().pool.name) == (Job.State.SUCCEEDED, "h100")
    assert large.attempts.get().nodes == ["node-002"]


def test_a_job_runs_on_when_its_node_leaves_every_pool(lab):
    job = lab.submit(workers=2, env={"SIMULATED_RUNTIME": "5m"})
    lab.cycle(2)
    declare("east", "west", "pools: [{name: h100, selector: {zone: east}}]")
    lab.run_for(400, step=100)
    assert [attempt.outcome for attempt in job.attempts.all()] == ["succeeded"]


def test_a_cordon_of_a_pool_or_a_block_leaves_other_nodes_open(lab):
    declare("east", "west", SPLIT)
    lab.cycle()

    def closed_by(*names):
        values = {"cluster": "lab", "nodes": list(names), "reason": "Repair"}
        return [cordon.node for cordon in cordon_nodes(values, actor=COMMAND_LINE)]

    assert closed_by("west") == ["node-002"]
    assert closed_by("block-01", "block-03") == ["node-001"]
    assert closed_by("node-003") == ["node-003"]


def test_a_pool_grows_by_nodes_that_it_holds_and_that_have_its_adapters(lab):
    apply(f"""
        pools:
        - {{name: h100, selector: {{zone: east}}}}
        - {{name: spot, cluster: lab, model: H100-80GB, selector: {{zone: spot}}, per_gpu: {{{EFA}: 0.5}},
            max_size: 16, grow_after: 1s, node_gpus: 8, node_cpu: 64, node_memory: 512Gi}}
        tenants: [{{name: vision, quotas: {{spot: {{guaranteed: 0}}}}}}]
    """)
    job = lab.submit(workers=2, pool="spot")
    lab.run_for(120, step=20)
    attempt = job.attempts.get()
    assert (sorted(attempt.nodes), attempt.resources["worker"][EFA]) == (["added-001", "added-002"], 4)
    assert (lab.pool("spot").found_gpus, lab.pool().found_gpus) == (16, 16)


def test_slices_are_refused_in_another_vendors_pool(lab):
    apply("pools: [{name: h100, resource: amd.com/gpu}]")
    for fields in ({"mig": "1g.10gb"}, {"shared": True}):
        with pytest.raises(Refusal, match="none of its pools has: h100 has amd"):
            lab.submit(gpus=1, **fields)
    with pytest.raises(Refusal, match="node-001 has amd"):
        request_layout([Node.objects.get(name="node-001")], Layout.whole(8), actor=COMMAND_LINE)


def test_a_node_is_new_once_its_gpus_are_labelled_and_keeps_its_model_under_a_job(make_scenario):
    scenario = make_scenario(nodes=2, a=(16, None))
    first, second = scenario.cluster.nodes

    def bare(node):
        return replace(node, model="", gpus=0, labels={})

    scenario.cluster.nodes = (bare(first), second)
    scenario.submit("Ajob", "1x8")
    scenario.cluster.nodes = (first, bare(second))
    scenario.settle()
    assert list(Node.objects.order_by("pk").values_list("name", "model")) == [
        ("node-002", "H100"),
        ("node-001", "H100"),
    ]


def test_a_job_waits_for_its_only_node_while_that_is_unready(make_scenario):
    scenario = make_scenario(nodes=1, more=[{"nodes": 1, "labels": {"zone": "west"}}], a=(16, None))
    first, second = scenario.cluster.nodes
    scenario.cluster.nodes = (first, replace(second, taints=("node.kubernetes.io/not-ready",)))
    scenario.settle()
    scenario.submit("Ajob", "1x8", node_selector={"zone": "west"})
    assert scenario.runs("Ajob") == []
    scenario.cluster.nodes = (first, second)
    assert scenario.at(0.25).runs("Ajob") == [(0.25, None, [2])]
