"""ProvisioningRequests on the real API server, with their real CRD. The test plays the autoscaler."""

import yaml

from scheduling.models import ClusterStatus, Job, ScaleUp
from tenants.actions.fleet import save_pool
from tenants.actions.tenants import set_quota
from tenants.actor import COMMAND_LINE
from tests.controlplane.client import eventually, is_true, timestamp
from tests.controlplane.fleet import MODEL, MODEL_LABEL
from tests.controlplane.portal import NAMESPACE
from tests.outside import shared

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


def names(client, plural):
    return [found["metadata"]["name"] for found in client.list(plural, NAMESPACE)]


def test_a_gang_larger_than_the_pool_asks_for_nodes_and_runs_on_them(portal):
    client = portal.client
    save_pool(portal.pool(), {"max_size": 40, "grow_after": "1s"}, actor=COMMAND_LINE)
    set_quota(portal.tenant("vision"), portal.pool(), {"limit": None}, actor=COMMAND_LINE)
    job = portal.submit(workers=5, gpus=8)
    portal.tick_until(lambda: "Install their CRD" in ClusterStatus.objects.get().growth_error, "the CRD to be missed")
    assert (ClusterStatus.objects.get().error, ScaleUp.objects.count()) == ("", 0)

    [file] = shared("data/crds/autoscaler").glob("*.yaml")
    crd = client.create(CRDS, yaml.safe_load(file.read_text()))
    eventually(lambda: is_true(client.get(CRDS, crd["metadata"]["name"]), "Established"), "the CRD")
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
