"""A pool's exceptions to Pod Security, on the real API server."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from random import Random
from threading import Event

import pytest

from scheduling.clusters.kubernetes.tenancy import pod_security
from scheduling.manifests.desired import DesiredPool, PoolShare
from scheduling.manifests.names import ADOPTED, GATE, GRANT, OWNER, RUN, compose_name
from scheduling.pods.merge import merged
from tenants.formats.labels import HOSTNAME
from tests.support import pod_changes
from tests.support.backends import RealCluster
from tests.support.builders import desired_state
from tests.support.builders.desired_state import H100, team, tenancy
from tests.support.controlplane.client import POLICIES, ApiError, path_of
from tests.support.controlplane.kubectl import manifest
from tests.support.pod_changes import at, in_container
from tests.support.waiting import eventually

VISION, SPEECH, ENFORCE = "team-vision", "team-speech", "pod-security.kubernetes.io/enforce"
IPC_LOCK = at("securityContext.capabilities.add", ["IPC_LOCK"])
DAEMON = {"name": "daemon", "image": "example.com/daemon", "securityContext": {"privileged": True}}
VOLUMES = [{"name": name, "hostPath": {"path": f"/mnt/{name}"}} for name in ("disk", "models", "teams")]
MOUNTS = [
    {"name": "disk", "mountPath": "/disk"},
    {"name": "models", "mountPath": "/models", "readOnly": True},
    {"name": "teams", "mountPath": "/teams", "subPath": "shared"},
]
WORKER = {"name": "worker", "volumeMounts": MOUNTS, **IPC_LOCK}
FABRIC = replace(H100, pod={"spec": {"containers": [WORKER, DAEMON], "volumes": VOLUMES}})
UNCONFINED = at("securityContext.appArmorProfile.type", "Unconfined")
HOST = DesiredPool(
    "host", "A100", 8, pod={"spec": {"hostNetwork": True, "containers": [{"name": "worker", **UNCONFINED}]}}
)
PLAIN = DesiredPool("plain", "T4", 8, pod=in_container(at("securityContext.capabilities.add", ["CHOWN"]), "worker"))
POOLS = (FABRIC, HOST, PLAIN)


def teams(*pools_of_vision):
    vision = replace(team("vision"), shares=dict.fromkeys(pools_of_vision, PoolShare(2, 32)))
    return tenancy(vision, team("speech", pool="plain"), team("robots", pool="host"), pools=POOLS)


@pytest.fixture
def cluster(request, monkeypatch):
    monkeypatch.setattr(pod_security, "PROPAGATION_S", 0.1)
    made = RealCluster(request, "native")
    assert made.backend.apply_tenancy(teams("h100", "plain")) == {}
    made.kubectl = made.plane.client_for("tenant")
    for namespace in (SPEECH, "team-robots"):
        made.fleet.wait_for_namespace(namespace)
    return made


def worker(*layers, namespace=VISION, pool="h100", gpus=1):
    """Returns a pod as an operator creates it from a template that Fairway wrote."""
    pod = manifest("Pod", "worker", namespace, gpus=gpus, schedulingGates=[{"name": GATE}])
    return merged(pod, at("metadata.labels", {OWNER: desired_state.OWNER, RUN: "r1", GRANT: pool}), *layers)


def refusal(call, *arguments, **options):
    """Returns the API server's error for a call, or "" if it succeeds."""
    try:
        call(*arguments, **options)
    except ApiError as error:
        return str(error)
    return ""


def verdict(client, pod):
    return refusal(client.create, "pods", pod, dry_run=True)


def enforced(cluster):
    found = cluster.client.list("namespaces", labels=OWNER)
    return {each["metadata"]["name"]: each["metadata"]["labels"][ENFORCE] for each in found}


def test_fairways_policy_allows_and_denies_the_same_pods_as_pod_security(cluster):
    assert enforced(cluster) == {VISION: "privileged", SPEECH: "baseline", "team-robots": "privileged"}
    outcomes, reasons = Counter(), ""
    for layer in pod_changes.layers(Random(15), mixes=120):
        real, ours = (verdict(cluster.client, worker(layer, namespace=name, pool="plain")) for name in (SPEECH, VISION))
        outcome = ["denied" if "violates PodSecurity" in text else text[:3] for text in (real, ours)]
        assert outcome[0] == outcome[1], (layer, real, ours)
        outcomes[outcome[0]] += 1
        reasons += real
    assert outcomes["denied"] > 150
    assert outcomes[""] > 70
    controls = (
        *("forbidden AppArmor profile", "non-default capabilities", "host namespaces", "hostPath volumes", "hostPort"),
        *("probe or lifecycle host", "privileged", "procMount", "seLinuxOptions", "seccompProfile"),
        *("forbidden sysctls", "hostProcess"),
    )
    assert [control for control in controls if control not in reasons] == []


def test_a_grant_allows_only_what_the_pool_sets_and_only_to_its_placed_gpu_pods(cluster):
    admin, lock = cluster.client, in_container(IPC_LOCK)
    disks = at("spec.volumes", VOLUMES)

    def mounting(name, container="main", **how):
        return merged(disks, in_container({"volumeMounts": [{"name": name, "mountPath": "/x", **how}]}, container))

    def by_kubectl(*layers):
        pod = worker(*layers, at("metadata.labels", {ADOPTED: desired_state.OWNER}))
        del pod["metadata"]["labels"][OWNER]
        return pod

    pinned = {"spec": {"nodeSelector": {HOSTNAME: "host-0"}}}
    own, ports = at("spec.containers", [DAEMON]), in_container({"ports": [{"containerPort": 80}]})
    for allowed in (
        worker(lock, disks, in_container({"volumeMounts": MOUNTS}), own),
        worker(mounting("disk", readOnly=True, subPath="mine"), pinned),
        worker(in_container(IPC_LOCK, "wait-gcs-ready")),
        by_kubectl(lock),
        worker({"spec": {"hostNetwork": True}}, ports, in_container(UNCONFINED), namespace="team-robots", pool="host"),
    ):
        assert verdict(admin, allowed) == ""
    unplaced = worker(lock)
    unplaced["spec"]["schedulingGates"] = []
    for cause, pod in (
        ("add=SYS_ADMIN", worker(in_container(at("securityContext.capabilities.add", ["IPC_LOCK", "SYS_ADMIN"])))),
        ("IPC_LOCK in the container side", worker(in_container(IPC_LOCK, "side"))),
        ("IPC_LOCK in the container worker", worker(in_container(IPC_LOCK, "worker"))),
        ("privileged=true in the container main", worker(in_container(at("securityContext.privileged", True)))),
        ("privileged=true in the container daemon", by_kubectl(own)),
        ("hostPath.path=/mnt", worker(at("spec.volumes", [{"name": "up", "hostPath": {"path": "/mnt"}}]))),
        ("type=FileOrCreate", worker(at("spec.volumes", [merged(VOLUMES[0], at("hostPath.type", "FileOrCreate"))]))),
        ("writable", worker(mounting("models"))),
        ("HostToContainer", worker(mounting("disk", mountPropagation="HostToContainer"))),
        ("/mnt/teams", worker(mounting("teams"))),
        ("subPath other", worker(mounting("teams", subPath="other"))),
        ("in the container init", worker(mounting("disk", "init"))),
        ("hostNetwork=true", worker({"spec": {"hostNetwork": True}})),
        ("hostNetwork=true", worker({"spec": {"hostNetwork": True}}, pool="host")),  # the team has no quota there
        ("IPC_LOCK", worker(lock, pool="plain")),
        ("IPC_LOCK", worker(lock, namespace="team-robots")),
        ("IPC_LOCK", worker(lock, namespace=SPEECH)),
        ("hostPath.path=/mnt/disk", worker(disks, gpus=0)),
        ("IPC_LOCK", unplaced),
    ):
        assert cause in verdict(admin, pod), pod

    kubectl, pod = cluster.kubectl, admin.create("pods", worker(lock, own))
    assert "Only Fairway" in verdict(kubectl, worker(lock))
    assert "IPC_LOCK" in verdict(kubectl, merged(manifest("Pod", "mine", VISION, gpus=0), lock))
    for kind, plural in (("Job", "jobs"), ("JobSet", "jobsets"), ("PyTorchJob", "pytorchjobs"), ("RayJob", "rayjobs")):
        job = manifest(kind, "copy", VISION, gpus=0)
        made = kubectl.create(plural, job, dry_run=True)
        for template in templates_in(made):
            template["metadata"] = {"labels": {GRANT: "h100"}}
        assert GRANT in refusal(kubectl.create, plural, {**made, "metadata": job["metadata"]}, dry_run=True)
    other_image = [{"op": "replace", "path": "/spec/containers/1/image", "value": "example.com/mine"}]
    assert "privileged" in refusal(kubectl.patch, "pods", pod, other_image, content_type="application/json-patch+json")
    assert "pool's own" in refusal(
        kubectl.request, "POST", path_of("pods", pod, "exec") + "?container=daemon&command=sh"
    )
    assert "pool's own" not in refusal(kubectl.request, "POST", path_of("pods", pod, "exec") + "?container=main")
    kubectl.patch("pods", pod, at("metadata.labels", {"mine": "to-change"}))

    tool = kubectl.create("pods", manifest("Pod", "tool", VISION, gpus=0))
    for target in (tool, pod):
        debugger = at("spec.ephemeralContainers", [{"name": "debug", "image": "tool", **IPC_LOCK}])
        assert "in the container debug" in refusal(admin.patch, "pods", target, debugger, "ephemeralcontainers")
    admin.patch(
        "pods", tool, at("spec.ephemeralContainers", [{"name": "debug", "image": "tool"}]), "ephemeralcontainers"
    )


def test_rays_autoscaler_can_scale_a_portal_jobs_cluster_and_change_nothing_else(cluster):
    admin, autoscaler = cluster.client, cluster.kubectl
    # KubeRay gives the head's service account this right, in the team's namespace only.
    rule = {"apiGroups": ["ray.io"], "resources": ["rayclusters"], "verbs": ["get", "patch"]}
    (role,) = admin.list("roles", VISION, labels=OWNER)
    admin.patch("roles", role, {"rules": [*role["rules"], rule]})
    spec = manifest("RayJob", "ray", VISION)["spec"]["rayClusterSpec"]
    for template in templates_in(spec):
        template["metadata"] = {"labels": {OWNER: desired_state.OWNER, RUN: "r1", GRANT: "h100"}}
    meta = {"name": "ray", "namespace": VISION, "labels": {OWNER: desired_state.OWNER, RUN: "r1"}}
    ray = admin.create("rayclusters", {"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": meta, "spec": spec})

    def setting(path, value):
        patch = [{"op": "add", "path": f"/spec/{path}", "value": value}]
        return refusal(autoscaler.patch, "rayclusters", ray, patch, content_type="application/json-patch+json")

    eventually(lambda: not refusal(autoscaler.get, "rayclusters", "ray", VISION), "its right")
    assert setting("workerGroupSpecs/0/replicas", 5) == ""
    assert setting("workerGroupSpecs/0/scaleStrategy", {"workersToDelete": ["ray-0"]}) == ""
    for path, value in (
        ("workerGroupSpecs/0/template/spec/containers/0/image", "example.com/mine"),
        ("workerGroupSpecs/0/template/spec/hostPID", True),
        ("workerGroupSpecs/0/maxReplicas", 99),
        ("workerGroupSpecs/-", spec["workerGroupSpecs"][0] | {"groupName": "more"}),
        ("headGroupSpec/template/spec/containers/0/image", "example.com/mine"),
    ):
        assert "ValidatingAdmissionPolicy" in setting(path, value), path


def templates_in(value):
    if isinstance(value, dict) and "containers" in value.get("spec", ()):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from templates_in(inner)


def test_baseline_is_enforced_at_every_moment_while_grants_are_added_and_removed(cluster, monkeypatch):
    backend, done = cluster.backend, Event()
    rooted = merged(manifest("Pod", "mine", VISION, gpus=0), {"spec": {"hostPID": True}})

    def keep_asking():
        answers = Counter()
        while not done.wait(0.005):
            text = verdict(cluster.client, rooted)
            answers["policy" if "does not grant" in text else "builtin" if "PodSecurity" in text else text] += 1
        return answers

    def policies():
        return {each["metadata"]["name"].rpartition("-")[0] for each in cluster.client.list(POLICIES[1], labels=OWNER)}

    with ThreadPoolExecutor(1) as threads:
        asking = threads.submit(keep_asking)
        try:
            for without in (
                lambda: backend.apply_tenancy(teams("plain")),
                lambda: backend.apply_tenancy(tenancy(team("vision"))),
                lambda: backend.apply_tenancy(tenancy()),
                backend.hand_back,
            ):
                without()
                assert enforced(cluster)[VISION] == "baseline"
                assert ("fairway-pod-security" in policies()) == ("privileged" in enforced(cluster).values())
                assert backend.apply_tenancy(teams("h100")) == {}
                assert verdict(cluster.client, worker(in_container(IPC_LOCK))) == ""
        finally:
            done.set()
    assert asking.result().keys() == {"policy", "builtin"}
    assert backend.preview(teams("h100")) == []

    # If Fairway may no longer write its policy, it hands the namespace back to Pod Security.
    binding = at("metadata.name", compose_name(desired_state.OWNER, "fairway-pod-security"))
    cluster.client.patch(POLICIES[0], binding, {"metadata": {"labels": {OWNER: "other"}}})
    assert "is not Fairway's" in backend.apply_tenancy(teams("h100"))["vision"]
    assert set(enforced(cluster).values()) == {"baseline"}
    eventually(lambda: "IPC_LOCK" in verdict(cluster.client, worker(in_container(IPC_LOCK))))


def test_a_namespace_is_not_relaxed_while_the_api_server_ignores_the_policy(cluster, monkeypatch):
    assert cluster.backend.apply_tenancy(teams("plain")) == {}
    monkeypatch.setattr(pod_security, "PROBE", "one-that-is-let-through")
    monkeypatch.setattr(pod_security, "PROBE_TIMEOUT_S", 0.2)
    assert cluster.backend.apply_tenancy(teams("h100")) == dict.fromkeys(
        ("vision", "robots"), pod_security.NOT_IN_FORCE
    )
    assert set(enforced(cluster).values()) == {"baseline"}
