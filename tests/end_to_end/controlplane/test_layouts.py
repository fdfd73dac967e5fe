"""MIG reconfiguration on the real API server, against a stand-in for NVIDIA's daemons."""

import json
import shlex

import pytest
import yaml
from django.utils import timezone

from scheduling.actions.fleet.layouts import request_layout, retry_layout_change
from scheduling.clusters.kubernetes.contents import ClusterContents
from scheduling.clusters.kubernetes.doctor import layouts as doctor
from scheduling.clusters.kubernetes.doctor.context import CheckContext
from scheduling.control.backends import get_backend
from scheduling.manifests.install.rbac import LAYOUTS
from scheduling.models import Job, LayoutStep, Node
from tenants.actor import COMMAND_LINE
from tenants.hardware.mig_layouts import Layout
from tests.support.controlplane.gpu_operator import CONFIG, CRDS, NAMESPACE, PLUGIN, STATE, Daemons, install
from tests.support.controlplane.kubectl import manifest
from tests.support.controlplane.portal import NAMESPACE as VISION
from tests.support.controlplane.portal import with_queueing
from tests.support.waiting import eventually

MIXED = Layout.of([{"3g.40gb": 1, "1g.10gb": 3, "1g.10gb+me": 1}] * 2 + [{}] * 6)
THEIRS = {"their-own": [{"devices": "all", "mig-enabled": True, "mig-devices": {"7g.80gb": 1}}]}
GRANT = {"metadata": {"name": "test-layouts"}}


class Site:
    def __init__(self, portal):
        self.portal, self.client = portal, portal.client
        self.backend = get_backend(portal.cluster)
        self.daemons = Daemons(self.client, "node-0")

    def findings(self):
        return {
            found.code: found
            for found in doctor.check_layouts(CheckContext(ClusterContents(self.backend.config), None))
        }

    def grant(self):
        self.client.create("clusterroles", GRANT | {"rules": LAYOUTS})
        role, user = {"kind": "ClusterRole", **GRANT["metadata"]}, {"kind": "User", "name": self.portal.cluster.context}
        self.client.create("clusterrolebindings", GRANT | {"roleRef": role, "subjects": [user]})
        eventually(lambda: "layouts.rights" not in self.findings(), "the rights")

    def paste(self, finding):
        for words in map(shlex.split, finding.snippet.splitlines()):
            match words:
                case ["kubectl", "-n", namespace, "create", "configmap", name, literal]:
                    data = dict([literal.removeprefix("--from-literal=").split("=", 1)])
                    self.client.create("configmaps", {"metadata": {"name": name, "namespace": namespace}, "data": data})
                case ["kubectl", "patch", "clusterpolicy", name, "--type", "merge", "-p", text]:
                    self.client.patch("clusterpolicies", {"metadata": {"name": name}}, json.loads(text))

    def ask(self, layout, node="node-0", **options):
        return request_layout([Node.objects.get(name=node)], layout, actor=COMMAND_LINE, **options)

    def until(self, state, message=""):
        def has_come():
            step = LayoutStep.objects.last()
            return step.state == state and message in step.message and (state != "applying" or step.labelled_at)

        self.portal.tick_until(has_come, f"the step to be {state}: {message}")

    def retry(self):
        retry_layout_change(LayoutStep.objects.last().change, actor=COMMAND_LINE)
        self.until("applying")

    def hold_a_gpu(self):
        """Starts a pod that is not Fairway's on one of the node's GPUs."""
        self.portal.fleet.wait_for_namespace(NAMESPACE)
        pod = self.client.create("pods", manifest("Pod", "theirs", NAMESPACE, nodeName="node-0"))
        eventually(lambda: self.client.get("pods", "theirs", NAMESPACE)["status"]["phase"] == "Running", "the pod")
        return pod

    def release(self, pod):
        self.client.delete("pods", pod, gracePeriodSeconds=0)


@pytest.fixture
def site(portal):
    crd = install(portal.client)
    yield Site(portal)
    portal.client.delete(CRDS, crd)
    for plural in ("clusterroles", "clusterrolebindings"):
        if portal.client.get(plural, GRANT["metadata"]["name"]):
            portal.client.delete(plural, GRANT)


@with_queueing("kueue")
@pytest.mark.slow
def test_a_node_is_partitioned_despite_races_then_used_time_sliced_and_made_whole(site):
    set_up_as_the_doctor_says(site)
    partition_despite_races(site)
    use_the_slices(site.portal)
    go_to_time_slices_and_back(site)


def set_up_as_the_doctor_says(site):
    assert set(site.findings()) == {"layouts.rights"}
    site.grant()
    site.ask(MIXED)
    site.until("failed", "mig.strategy is single")
    assert (site.daemons.label(CONFIG), site.daemons.node["spec"].get("unschedulable")) == ("all-disabled", None)

    findings = site.findings()
    assert set(findings) == {"layouts.strategy", "layouts.mig_config", "layouts.plugin_config"}
    for finding in findings.values():
        site.paste(finding)
    assert set(site.findings()) == {"layouts"}
    file = {"config.yaml": yaml.safe_dump({"version": "v1", "mig-configs": THEIRS})}
    site.client.patch(
        "configmaps", {"metadata": {"name": "fairway-mig-layouts", "namespace": NAMESPACE}}, {"data": file}
    )
    assert set(site.findings()) == {"layouts.undefined"}
    site.daemons.sync_files()


def partition_despite_races(site):
    daemons, pod = site.daemons, site.hold_a_gpu()
    retry_layout_change(LayoutStep.objects.get().change, actor=COMMAND_LINE)
    site.until("draining", f"not Fairway's to stop: {NAMESPACE}/theirs")
    site.release(pod)
    site.until("publishing")
    assert (daemons.label(CONFIG), daemons.node["spec"]["unschedulable"]) == ("all-disabled", True)

    # The file comes later than the label, and the earlier success is not taken for an answer.
    site.backend.partitioner.propagation_s = 0
    site.until("applying", "has not answered")
    assert daemons.label(STATE) is None
    names = [daemons.label(CONFIG)]
    daemons.react()
    site.until("failed", "reported failure")
    daemons.work()
    assert daemons.label(STATE) == "failed"  # under the same name, nothing happens

    # A pod slips past the cordon.
    site.retry()
    names.append(daemons.label(CONFIG))
    pod = site.hold_a_gpu()
    daemons.work()
    site.until("failed", "reported failure")
    site.release(pod)

    # The manager hangs.
    site.retry()
    names.append(daemons.label(CONFIG))
    daemons.sync_files()
    daemons.react()
    site.until("applying", "says pending")
    LayoutStep.objects.update(deadline=timezone.now())
    site.until("failed", "not done within 15 min")

    # It succeeds, and the device plugin is not back yet.
    site.retry()
    names.append(daemons.label(CONFIG))
    for step in (daemons.sync_files, daemons.react, daemons.cut):
        step()
    site.until("applying", "advertises nothing")
    daemons.start_plugin()
    site.until("done")
    site.portal.tick_until(lambda: Node.objects.get(name="node-0").is_schedulable, "the node to reopen")
    assert (Node.objects.get(name="node-0").layout, len(set(names))) == (MIXED, 4)
    assert set(daemons.mig_configs) == {"all-disabled", "their-own", *names[-2:]}
    assert daemons.label(PLUGIN) is None


def use_the_slices(portal):
    portal.change("vision", mig_profiles=["1g.10gb"])
    job = portal.submit(gpus=1, mig="1g.10gb")
    portal.wait_for(job, Job.State.RUNNING)
    (pod,) = portal.pods(job)
    assert pod["spec"]["nodeName"] == "node-0"
    assert pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/mig-1g.10gb"] == "1"

    for name, profile in (("allowed", "1g.10gb"), ("barred", "3g.40gb")):
        wanted = manifest("Job", name, VISION)
        wanted["spec"]["template"]["spec"]["containers"][0]["resources"] = {
            "limits": {f"nvidia.com/mig-{profile}": "1"}
        }
        portal.kubectl.create("jobs", wanted)
    portal.wait_for(portal.adopted("allowed"), Job.State.RUNNING)
    barred = portal.adopted("barred")
    assert barred.state == "failed"
    assert "may use only these MIG profiles: 1g.10gb" in barred.message
    assert portal.client.get("jobs", "barred", VISION)["spec"]["suspend"]
    (quota,) = portal.client.list("resourcequotas", VISION)
    assert quota["spec"]["hard"]["requests.nvidia.com/mig-3g.40gb"] == "0"


def go_to_time_slices_and_back(site):
    daemons = site.daemons
    for layout, by_hand in ((Layout.time_sliced(8, 4), False), (Layout.whole(8), True)):
        if by_hand:
            site.client.patch("nodes", daemons.node, {"spec": {"unschedulable": True}})
        site.ask(layout, preempt=True)
        site.until("applying")
        daemons.work()
        site.until("done")
        assert Node.objects.get(name="node-0").layout == layout
        site.portal.tick_until(lambda: not LayoutStep.objects.last().has_cordoned, "the cordon to be lifted")
        assert daemons.node["spec"].get("unschedulable", False) == by_hand
    waiting = Job.objects.filter(state=Job.State.WAITING)
    assert set(waiting.values_list("name", "failures")) == {("train", 0), ("allowed", 0)}
