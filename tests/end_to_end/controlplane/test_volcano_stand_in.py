"""The stand-in for Volcano must refuse what Volcano would, or the tests that use it prove nothing."""

import pytest

from tests.support.controlplane.client import GROUPS, ApiError, condition
from tests.support.controlplane.kinds import GPU
from tests.support.controlplane.kubectl import manifest
from tests.support.controlplane.volcano import GROUP
from tests.support.waiting import eventually


def add(client, kind, name, namespace=None, **spec):
    meta = {"name": name, "namespace": namespace}
    body = {"apiVersion": GROUPS["queues"], "kind": kind, "metadata": meta, "spec": spec}
    return client.create(f"{kind.lower()}s", body)


def test_a_gang_is_bound_whole_and_within_each_capability(fleet, volcano):
    client = fleet.client
    client.create("namespaces", {"metadata": {"name": "lab"}})
    fleet.wait_for_namespace("lab")
    org = add(client, "Queue", "org", capability={GPU: 8})
    add(client, "Queue", "team", parent="org")
    add(client, "PodGroup", "gang", "lab", queue="team", minMember=2)
    for rank in range(2):
        options = {"schedulingGates": [{"name": "hold"}], "nodeSelector": {"kubernetes.io/hostname": "host-1"}}
        pod = manifest("Pod", f"rank-{rank}", "lab", gpus=8, schedulerName="volcano", **options)
        pod["metadata"]["annotations"] = {GROUP: "gang"}
        client.create("pods", pod)

    def waits_for(words):
        eventually(lambda: words in condition(fleet.pods("lab")[0], "PodScheduled").get("message", ""), words)

    first, second = fleet.pods("lab")
    client.patch("pods", first, {"spec": {"schedulingGates": None}})
    waits_for("2 minAvailable")
    client.patch("pods", second, {"spec": {"schedulingGates": None}})
    waits_for("quota insufficient")
    client.patch("queues", org, {"spec": {"capability": {GPU: 16}}})
    waits_for("nodes are unavailable")
    client.patch("nodes", {"metadata": {"name": "node-1"}}, {"status": {"allocatable": {GPU: "16"}}}, "status")
    eventually(lambda: client.get("queues", "org")["status"]["allocated"] == {GPU: "16", "pods": "2"})
    assert [pod["spec"]["nodeName"] for pod in fleet.pods("lab")] == ["node-1"] * 2
    with pytest.raises(ApiError, match="has allocated Pods"):
        add(client, "Queue", "below", parent="team")


def test_the_webhook_keeps_the_tree_consistent(fleet, volcano):
    client = fleet.client
    org = add(client, "Queue", "org", deserved={GPU: 8}, capability={GPU: 16})
    add(client, "Queue", "team", parent="org", deserved={GPU: 6}, capability={GPU: 16})
    for words, spec in {
        "failed to get parent": {"parent": "missing"},
        "sum of children's deserved": {"parent": "org", "deserved": {GPU: 3}},
        "ancestor": {"parent": "org", "capability": {GPU: 17}},
        "= guarantee": {"guarantee": {"resource": {GPU: 1}}},
        "= capability": {"deserved": {GPU: 2}, "capability": {GPU: 1}},
    }.items():
        with pytest.raises(ApiError, match=words):
            add(client, "Queue", "other", **spec)
    for spec in ({"deserved": {GPU: 5}}, {"capability": {GPU: 15}}):
        with pytest.raises(ApiError, match="denied"):
            client.patch("queues", org, {"spec": spec})
    for name in ("org", "default"):
        with pytest.raises(ApiError, match="can not be deleted"):
            client.delete("queues", {"metadata": {"name": name}})
