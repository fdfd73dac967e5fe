"""An admin's path from a cluster that other people use to one that Fairway manages, on a real API server."""

import json
import shlex
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from portal.cli.main import main
from scheduling import tasks
from scheduling.control.cycle import run_cycle
from scheduling.control.fleet.inspection import Inspection
from scheduling.manifests.names import OWNER
from scheduling.models import ClusterReport
from tenants.actions.fleet import save_cluster
from tenants.actions.platform_file import apply_platform
from tenants.actor import COMMAND_LINE
from tenants.models import Cluster, Quota
from tests.support.builders import cluster_objects
from tests.support.controlplane.client import GROUPS, KUEUE_CLUSTER_WIDE, POLICIES, is_true, path_of
from tests.support.controlplane.fleet import MODEL
from tests.support.controlplane.kubectl import manifest
from tests.support.waiting import eventually

WRITTEN = (
    *("namespaces", "limitranges", "resourcequotas", "networkpolicies", "roles", "rolebindings", "priorityclasses"),
    *(*POLICIES, *KUEUE_CLUSTER_WIDE, "localqueues", "queues", "hypernodes", "poddisruptionbudgets", "services"),
)
INSTALLED = {  # the Deployment, its image, its ConfigMap, and the flag that names the key
    "kueue": ("kueue-controller-manager", "kueue:v0.19.2", "kueue-manager-config", "--config"),
    "volcano": ("volcano-scheduler", "vc-scheduler:v1.15.1", "volcano-scheduler-configmap", "--scheduler-conf"),
}
LEAF = "topology.k8s.aws/network-node-layer-3"


def plural_of(kind):
    return kind.lower().removesuffix("y") + {"y": "ies", "s": "es"}.get(kind[-1], "s")


class Admin:
    """An admin who has the `fairway` command, and all rights in the cluster."""

    def __init__(self, plane, fleet):
        self.plane, self.fleet, self.client = plane, fleet, fleet.client

    def declare(self, queueing, **settings):
        values = {"name": "lab", "backend": "kubernetes", "queueing": queueing, "context": queueing}
        apply_platform({"clusters": [{**values, "kubeconfig": self.plane.kubeconfig, **settings}]}, actor=COMMAND_LINE)
        self.cluster = Cluster.objects.get()

    def fairway(self, command, status=0):
        result = CliRunner().invoke(main, ["admin", *command.split()], catch_exceptions=False)
        assert result.exit_code == status, result.output
        assert not any(token in result.output for token in self.plane.tokens.values())
        return result.stdout

    def paste(self, finding):
        """Carries out the kubectl commands of a finding's fix."""
        for words in map(shlex.split, finding["snippet"].splitlines()):
            namespace, words = (words[2], words[3:]) if words[1] == "-n" else (None, words[1:])
            match words:
                case ["label", kind, name, label, "--overwrite"]:
                    patch = {"metadata": {"labels": dict([label.split("=")])}}
                case ["patch", kind, name, "--type", "merge", "-p", text]:
                    patch = json.loads(text)
                case _:
                    pytest.fail(f"Unexpected command: {words}")
            self.client.patch(plural_of(kind), {"metadata": {"name": name, "namespace": namespace}}, patch)

    def apply(self, text):
        manifests = list(yaml.safe_load_all(text))
        for obj in manifests:
            url = f"{path_of(plural_of(obj['kind']), obj)}?fieldManager=admin&fieldValidation=Strict"
            self.client.request("PATCH", url, obj, "application/apply-patch+yaml")
        return manifests

    def failed_checks(self, status=1):
        findings = json.loads(self.fairway("doctor --json", status))["lab"]
        return {finding["code"]: finding for finding in findings if finding["level"] != "ok"}

    def add_namespace(self, name):
        self.client.create("namespaces", {"metadata": {"name": name}})
        self.fleet.wait_for_namespace(name)

    def install(self, queueing, settings):
        """Creates the Deployment and ConfigMap of Kueue or Volcano.

        The controller that really runs is the fixture's.
        """
        name, image, config_map, flag = INSTALLED[queueing]
        namespace, labels = f"{queueing}-system", {"app": name}
        self.add_namespace(namespace)
        pod = {
            "containers": [{"name": "main", "image": f"registry.example.com/{image}", "args": [f"{flag}=/etc/conf"]}],
            "volumes": [{"name": "conf", "configMap": {"name": config_map}}],
        }
        spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
        self.deployment = self.client.create(
            "deployments", {"metadata": {"name": name, "namespace": namespace}, "spec": spec}
        )
        meta = {"name": config_map, "namespace": namespace}
        self.config_map = self.client.create("configmaps", {"metadata": meta, "data": {"conf": settings}})

    def start(self):
        status = dict.fromkeys(("replicas", "readyReplicas", "availableReplicas"), 1)
        self.client.patch("deployments", self.deployment, {"status": status}, "status")

    def configure(self, settings):
        self.client.patch("configmaps", self.config_map, {"data": {"conf": settings}})

    def objects(self, labels=None):
        """Returns each object's generation and the fields that Fairway manages, which status updates leave alone."""
        return {
            (plural, meta.get("namespace", ""), meta["name"]): (
                meta.get("generation"),
                [entry for entry in meta.get("managedFields", ()) if entry["manager"] == "fairway"],
            )
            for plural in (*WRITTEN, "nodes", "pods", "jobs")
            for meta in (obj["metadata"] for obj in self.client.list(plural, labels=labels))
        }

    def cycle(self):
        eventually(lambda: run_cycle(self.cluster.pk) or not Cluster.objects.get().status.error, "a cycle")

    def manage_as_the_diff_says(self):
        lines = [line.split() for line in self.fairway("diff").splitlines() if line[:1].isalpha()]
        before = self.objects()
        self.fairway("manage")
        self.cycle()
        written = [key for key, state in self.objects().items() if state[1] and state != before.get(key)]
        assert sorted((plural, "/".join(filter(None, place))) for plural, *place in written) == sorted(
            (plural_of(kind), place) for _, kind, place in lines
        )
        assert self.fairway("diff") == "Nothing to write.\n"


@pytest.fixture
def admin(transactional_db, control_plane, fleet, monkeypatch, settings):
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "tests.settings")  # so that it is put back afterwards
    settings.FAIRWAY_PUBLIC_URL = "https://fairway.example.com"
    for node in fleet.client.list("nodes"):
        fleet.client.patch("nodes", node, {"metadata": {"labels": {LEAF: "leaf-1"}}})
    return Admin(control_plane, fleet)


def quotas():
    return {quota.tenant.name: (quota.guaranteed, quota.limit, quota.lend_limit) for quota in Quota.objects.all()}


@pytest.mark.slow
def test_a_cluster_with_kueue_is_observed_fixed_imported_managed_and_released(admin, kueue):
    client, stock = admin.client, yaml.safe_dump({"integrations": {"frameworks": cluster_objects.FRAMEWORKS}})
    admin.add_namespace("ml-vision")
    for plural, obj in (
        ("resourceflavors", cluster_objects.flavor("hopper", MODEL)),
        ("cohorts", cluster_objects.cohort("research", hopper=4)),
        ("clusterqueues", cluster_objects.cluster_queue("vision", "research", hopper=(8, 8, 2))),
        ("clusterqueues", cluster_objects.cluster_queue("speech", "research", hopper=16)),
        ("localqueues", cluster_objects.local_queue("ml-vision", "vision", "default")),
        ("priorityclasses", {"metadata": {"name": "usual"}, "value": 1, "globalDefault": True}),
    ):
        client.create(plural, obj)
    earlier = manifest("Pod", "earlier", "ml-vision")
    client.create("pods", earlier)
    eventually(lambda: client.get("pods", "earlier", "ml-vision")["spec"].get("nodeName"), "the pod to be bound")
    eventually(lambda: all(is_true(queue, "Active") for queue in client.list("clusterqueues")), "the queues")

    admin.declare("kueue", context="native")
    found = admin.failed_checks()
    assert "list, create, patch, delete clusterqueues.kueue.x-k8s.io" in found["rights"]["found"]
    assert "could not be checked" in found["kueue.settings"]["found"]
    assert {"default_priority", "nodes.unpooled", "nodes.topology_label"} <= set(found)
    admin.declare("kueue")
    assert "it does not exist" in admin.failed_checks()["kueue.settings"]["found"]
    admin.install("kueue", stock)

    before = admin.objects()
    admin.cycle()
    tasks.make_reports()
    assert ClusterReport.objects.get().survey["found"]["tenants"][0]["name"] == "research"
    assert [pool["name"] for pool in yaml.safe_load(admin.fairway("import --dry-run"))["pools"]] == ["h100"]
    assert quotas() == {}
    admin.fairway("import")
    assert quotas() == {"research": (28, 28, None), "vision": (8, 16, 2), "speech": (16, None, None)}
    assert Cluster.objects.get().topology == [{"level": "leaf", "label": LEAF}]
    admin.cycle()
    assert admin.fairway("diff").startswith("blocked Namespace ml-vision")
    admin.fairway("manage", status=1)
    admin.cycle()
    assert admin.objects() == before

    found = admin.failed_checks()
    assert set(found) == {
        *("kueue.running", "kueue.wait_for_pods_ready", "kueue.unlabelled_jobs"),
        *("default_priority", "ownership.namespaces", "ownership.objects", "kueue.rival_queues", "earlier_pods"),
    }
    for code in ("default_priority", "ownership.namespaces", "ownership.objects", "kueue.rival_queues"):
        admin.paste(found[code])
    admin.start()
    admin.configure(stock + admin.fairway("render --settings"))
    assert set(admin.failed_checks(status=0)) == {"earlier_pods"}

    admin.manage_as_the_diff_says()
    assert admin.fairway("import").endswith("Nothing new to import.\n")
    client.delete("pods", earlier, gracePeriodSeconds=0)
    assert admin.failed_checks(status=0) == {}

    said = admin.fairway("release")
    queue = client.get("localqueues", "default", "ml-vision")["spec"]["clusterQueue"]
    assert queue.startswith("vision-h100-")
    assert f"  ml-vision: {queue}\n" in said
    assert "No job was stopped" in said
    assert "ResourceQuota (2)" in said
    assert "ValidatingAdmissionPolicy" not in said


def test_a_cluster_with_volcano_is_fixed_imported_and_managed(admin, volcano):
    client = admin.client
    admin.add_namespace("ml-vision")
    client.create("queues", cluster_objects.volcano_queue("research", deserved=24, capability=32, guarantee=2))
    client.create("queues", cluster_objects.volcano_queue("vision", "research", deserved=8, capability=16, guarantee=2))
    meta, spec = {"name": "train", "namespace": "ml-vision"}, {"queue": "vision", "minMember": 1}
    client.create("podgroups", {"apiVersion": GROUPS["queues"], "kind": "PodGroup", "metadata": meta, "spec": spec})
    admin.install("volcano", "actions: [enqueue")
    admin.start()
    admin.declare("volcano")

    admin.fairway("import")
    admin.cycle()
    assert quotas() == {"research": (24, 32, 22), "vision": (8, 16, 6)}
    found = admin.failed_checks()
    assert "not valid YAML" in found["volcano.settings"]["found"]
    admin.paste(found["ownership.namespaces"])
    admin.configure(cluster_objects.STOCK_VOLCANO)
    assert {"volcano.proportion", "volcano.capacity"} <= set(admin.failed_checks())
    admin.configure(admin.fairway("render --settings"))

    admin.manage_as_the_diff_says()
    assert set(admin.failed_checks(status=0)) == {"volcano.rival_guarantees"}
    assert "  ml-vision: queue-vision-" in admin.fairway("release")


@pytest.mark.slow
def test_rendered_manifests_apply_and_kueue_is_detected_under_native_queueing(admin, kueue, tmp_path):
    admin.declare("kueue")
    pool = {"name": "h100", "cluster": "lab", "model": MODEL, "size": 32}
    apply_platform({"pools": [pool], "tenants": [{"name": "a", "quotas": {"h100": {}}}]}, actor=COMMAND_LINE)
    rendered = admin.apply(admin.fairway("render"))
    assert len(admin.objects(OWNER)) == len(rendered)
    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Ti"}}, "storageClassName": "nfs"}
    for namespace in ("team-a", "default"):
        meta = {"name": "data", "namespace": namespace}
        admin.client.create("persistentvolumeclaims", {"metadata": meta, "spec": claim})
    assert Inspection(admin.cluster).storage_classes() == {"team-a": {"nfs"}}

    account, *_ = admin.apply(admin.fairway("render --rbac --queueing native --namespace team-a"))
    try:
        token = admin.client.request("POST", path_of("serviceaccounts", account, "token"), {})["status"]["token"]
        config = json.loads(Path(admin.plane.kubeconfig).read_text())
        for user in config["users"]:
            user["user"]["token"] = token if user["name"] == "native" else "expired"
        (tmp_path / "remote").write_text(json.dumps(config))
        save_cluster(admin.cluster, {"kubeconfig": str(tmp_path / "remote")}, actor=COMMAND_LINE)
        assert "did not accept Fairway's credentials" in admin.failed_checks()["connection"]["found"]
        save_cluster(admin.cluster, {"queueing": "native", "context": "native"}, actor=COMMAND_LINE)
        found = admin.failed_checks()
    finally:
        for plural in ("clusterrolebindings", "clusterroles"):  # clean_cluster leaves these kinds alone
            admin.client.delete(plural, {"metadata": {"name": "team-a:fairway-remote"}})
    assert [code for code, finding in found.items() if finding["level"] == "problem"] == ["kueue.interferes"]
    assert admin.client.list("jobs") == []
