"""ProvisioningRequests on the real API server, with their real CRD. The test plays the autoscaler."""

import yaml

from scheduling.models import ClusterStatus, Job, ScaleUp
from scheduling.pods.affinity import matches_all, node_requirements
from tenants.actions.fleet import save_pool
from tenants.actions.tenants import set_quota
from tenants.actor import COMMAND_LINE
from tests.support.controlplane.client import is_true, timestamp
from tests.support.controlplane.fleet import MODEL, MODEL_LABEL
from tests.support.controlplane.portal import NAMESPACE
from tests.support.external import shared
from tests.support.platform_file import apply
from tests.support.waiting import eventually

REQUESTS, CRDS = "provisioningrequests", "customresourcedefinitions"
ATOMIC = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"


def answer(client, request, status, reason):
    found = {
        "type": "Provisioned",
        "status": status,
        "reason": reason,
        "message": "",
        "lastTransitionTime": timestamp(),
    }
    client.patch(REQUESTS, request, {"status": {"conditions": [found]}}, "status")


def install_crd(client):
    """Installs the ProvisioningRequest CRD. It outlives the test, so the test that needs it missing comes first."""
    [file] = shared("data/crds/autoscaler").glob("*.yaml")
    crd = yaml.safe_load(file.read_text())
    if not client.get(CRDS, crd["metadata"]["name"]):
        client.create(CRDS, crd)
    eventually(lambda: is_true(client.get(CRDS, crd["metadata"]["name"]), "Established"), "the CRD")


def names(client, plural):
    return [found["metadata"]["name"] for found in client.list(plural, NAMESPACE)]


def test_a_gang_larger_than_the_pool_asks_for_nodes_and_runs_on_them(portal):
    client = portal.client
    save_pool(portal.pool(), {"max_size": 40, "grow_after": "1s"}, actor=COMMAND_LINE)
    set_quota(portal.tenant("vision"), portal.pool(), {"limit": None}, actor=COMMAND_LINE)
    job = portal.submit(workers=5, gpus=8)
    portal.tick_until(lambda: "Install their CRD" in ClusterStatus.objects.get().growth_error, "the CRD to be missed")
    assert (ClusterStatus.objects.get().error, ScaleUp.objects.count()) == ("", 0)

    install_crd(client)
    spec = {"provisioningClassName": ATOMIC, "podSets": [{"podTemplateRef": {"name": "any"}, "count": 1}]}
    for name, owner in (("theirs", "another-portal"), ("orphan", portal.cluster.uid.hex)):
        labels = {"fairway.internal/owner": owner, "fairway.internal/scale-up": "s0"}
        meta = {"name": name, "namespace": NAMESPACE, "labels": labels}
        body = {"apiVersion": "autoscaling.x-k8s.io/v1", "kind": "ProvisioningRequest", "metadata": meta, "spec": spec}
        client.create(REQUESTS, body)
    portal.tick_until(lambda: portal.repair() or ScaleUp.objects.filter(is_sent=True).exists(), "the request")

    [template] = client.list("podtemplates", NAMESPACE)
    name, pod = template["metadata"]["name"], template["template"]["spec"]
    request = client.get(REQUESTS, name, NAMESPACE)
    assert names(client, REQUESTS) == [name, "theirs"]
    assert request["spec"] == {**spec, "podSets": [{"podTemplateRef": {"name": name}, "count": 5}]}
    assert pod["nodeSelector"] == {MODEL_LABEL: MODEL}
    assert pod["containers"][0]["resources"]["requests"]["nvidia.com/gpu"] == "8"

    answer(client, request, "False", "CapacityIsNotFound")
    portal.tick()
    assert ScaleUp.objects.values_list("state", "message").get() == ("requested", "CapacityIsNotFound")
    answer(client, request, "True", "CapacityIsProvisioned")
    portal.tick()
    added = portal.fleet.add_nodes(1)
    portal.wait_for(job, Job.State.RUNNING)

    booked = {
        "autoscaling.x-k8s.io/consume-provisioning-request": name,
        "autoscaling.x-k8s.io/provisioning-class-name": ATOMIC,
    }
    assert [booked.items() <= pod["metadata"]["annotations"].items() for pod in portal.pods(job)] == [True] * 5
    assert ScaleUp.objects.values_list("state", "arrived").get() == ("used", added)
    assert (names(client, REQUESTS), names(client, "podtemplates")) == (["theirs"], [])
    client.delete_all(REQUESTS, NAMESPACE)


def test_a_request_has_a_template_for_each_role_with_its_pools_selector_and_resources(portal):
    client = portal.client
    install_crd(client)
    apply("""
        pools:
        - {name: amd, cluster: lab, model: MI300X, resource: amd.com/gpu, selector: {zone: east}, per_gpu: {rdma/ib: 1},
           max_size: 16, grow_after: 1s, node_gpus: 8, node_cpu: 64, node_memory: 512Gi}
        tenants: [{name: vision, quotas: {amd: {guaranteed: 0}}}]
    """)
    roles = {"trainer": {"workers": 2}, "head": {"gpus": 0}}
    portal.submit(pool="amd", roles=roles, env={"PASSWORD": "secret"})
    portal.tick_until(lambda: portal.repair() or ScaleUp.objects.filter(is_sent=True).exists(), "the request")

    [request] = client.list(REQUESTS, NAMESPACE)
    sets = request["spec"]["podSets"]
    trainer, head = (
        client.get("podtemplates", each["podTemplateRef"]["name"], NAMESPACE)["template"]["spec"] for each in sets
    )
    assert [each["count"] for each in sets] == [2, 1]
    assert {"amd.com/gpu": "8", "rdma/ib": "8"}.items() <= trainer["containers"][0]["resources"]["limits"].items()
    models = ({}, {"amd.com/gpu.product-name": "MI300X"}, {"amd.com/gpu.product-name": "MI210"}, {MODEL_LABEL: MODEL})
    trainer, head = node_requirements(trainer), node_requirements(head)
    assert [matches_all(trainer, "new", {"zone": "east", **labels}) for labels in models] == [True, True, False, False]
    assert (matches_all(trainer, "new", {}), matches_all(head, "new", {})) == (False, True)
    assert "secret" not in str(trainer)
    client.delete_all(REQUESTS, NAMESPACE)
