"""What a job's pods need in its namespace is looked up before the job holds GPUs."""

from base64 import b64decode
from datetime import timedelta

import pytest

from scheduling.actions.jobs.cancel import cancel_job
from scheduling.actions.jobs.submit import submit_job
from scheduling.actions.jobs.sweeps import submit_sweep
from scheduling.control.preflight import rounds
from scheduling.models import Job, Preflight
from scheduling.queries.queue.dry_run import dry_run
from scheduling.queries.queue.reasons import explain_waiting
from scheduling.snapshot.catalog import pod_maximums, served_kinds
from tests.support.controlplane.fleet import ZONE_LABEL
from tests.support.controlplane.portal import NAMESPACE

JOB = {"name": "train", "image": "registry.example.com/train:1", "gpus": 8}
DATA = {"volumes": [{"claim": "data", "path": "/data"}]}


def wait_of(job):
    job.refresh_from_db()
    return explain_waiting([job])[job.pk]


def in_zone(zone):
    return [{"matchExpressions": [{"key": ZONE_LABEL, "operator": "In", "values": [zone]}]}]


def add_claim(client, **spec):
    meta = {"name": "data", "namespace": NAMESPACE}
    meta["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"} if "volumeName" in spec else {}
    spec |= {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Ti"}}}
    client.create("persistentvolumeclaims", {"metadata": meta, "spec": spec})


def add_disk(client, **spec):
    spec |= {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Ti"}}
    spec["csi"] = {"driver": "disk.example.com", "volumeHandle": "one"}
    client.create("persistentvolumes", {"metadata": {"name": "disk"}, "spec": spec})
    add_claim(client, volumeName="disk")


@pytest.fixture
def west(portal):
    """The name of a node in the zone west, which the engine would otherwise choose last."""
    portal.fleet.add_nodes(1)
    (name,) = portal.fleet.add_nodes(1, labels={ZONE_LABEL: "west"})
    portal.tick_until(portal.cluster.nodes.filter(name=name, taints=[], down_since=None).exists, "the node")
    return name


def test_a_job_with_a_missing_claim_holds_no_gpus_until_the_claim_is_there(portal):
    forecast = dry_run(JOB | DATA, actor=portal.actor("member"))
    assert (forecast.verdict, forecast.code) == ("later", "missing")
    assert "The PersistentVolumeClaim data does not exist in the namespace team-vision." in forecast.text

    job, other = portal.submit(workers=4, **DATA), portal.submit(workers=4)
    portal.wait_for(other, Job.State.RUNNING)
    assert (wait_of(job).code, wait_of(job).text, job.attempts.count()) == ("missing", forecast.text, 0)

    portal.finish(other)
    portal.fleet.add_claim(NAMESPACE, "data")
    portal.wait_for(job, Job.State.RUNNING)
    portal.finish(job)
    portal.tick_until(lambda: not Preflight.objects.exists(), "the findings to be forgotten")


def test_a_dry_run_names_each_missing_secret_and_key(portal):
    portal.client.create("secrets", {"metadata": {"name": "hub", "namespace": NAMESPACE}, "stringData": {"USER": "u"}})
    secrets = [{"name": "hub", "key": "USER"}, {"name": "hub", "key": "TOKEN"}, "wandb"]
    text = dry_run(JOB | {"secrets": secrets}, actor=portal.actor("member")).text
    assert "The Secret hub has no key TOKEN." in text
    assert "The Secret wandb does not exist" in text
    assert "USER" not in text


def test_a_claim_that_is_deleted_while_its_job_waits_is_noticed_before_the_start(portal, monkeypatch):
    monkeypatch.setattr(rounds, "FRESH_FOR", timedelta(0))
    portal.fleet.add_claim(NAMESPACE, "data")
    first = portal.submit(workers=4)
    portal.wait_for(first, Job.State.RUNNING)
    job = portal.submit(workers=4, **DATA)
    portal.tick_until(Preflight.objects.filter(missing=[]).exists, "its preflight")

    portal.client.delete("persistentvolumeclaims", portal.client.get("persistentvolumeclaims", "data", NAMESPACE))
    portal.finish(first)
    portal.tick_until(lambda: wait_of(job).code == "missing", "the claim to be missed")
    assert not job.attempts.exists()


def test_a_job_starts_in_the_zone_of_its_disk(portal, west):
    add_disk(portal.client, nodeAffinity={"required": {"nodeSelectorTerms": in_zone("west")}})
    assert dry_run(JOB | DATA, actor=portal.actor("member")).nodes == (west,)
    job = portal.submit(**DATA)
    portal.wait_for(job, Job.State.RUNNING)
    assert [attempt.nodes for attempt in job.attempts.all()] == [[west]]


def test_a_disk_that_is_in_use_keeps_the_next_job_to_its_node(portal):
    add_disk(portal.client)
    first = portal.submit(**DATA)
    portal.wait_for(first, Job.State.RUNNING)
    assert dry_run(JOB | DATA, actor=portal.actor("member")).verdict == "later"


def test_a_volume_that_has_yet_to_be_made_keeps_a_job_to_the_zones_of_its_class(portal, west):
    add_claim(portal.client, storageClassName="zonal")
    assert "its StorageClass zonal does not exist" in dry_run(JOB | DATA, actor=portal.actor("member")).text

    allowed = [{"matchLabelExpressions": [{"key": ZONE_LABEL, "values": ["west"]}]}]
    zonal = {"provisioner": "disk.example.com", "volumeBindingMode": "WaitForFirstConsumer"}
    portal.client.create("storageclasses", {"metadata": {"name": "zonal"}, "allowedTopologies": allowed, **zonal})
    assert dry_run(JOB | DATA, actor=portal.actor("member")).nodes == (west,)


def test_the_kinds_that_a_cluster_serves_are_known_to_web_processes(portal):
    assert {"batch/v1/Job", "kubeflow.org/v1/PyTorchJob"} <= served_kinds(portal.cluster)


def bringing(kind, **data):
    """Returns a job that takes its variables from a companion Secret or ConfigMap."""
    source = {"secretRef" if kind == "Secret" else "configMapRef": {"name": "settings"}}
    main = {"name": "main", "image": JOB["image"], "envFrom": [source], "resources": {"limits": {"nvidia.com/gpu": 8}}}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "train-"}}
    companion = {"apiVersion": "v1", "kind": kind, "metadata": {"name": "settings"}}
    return {
        "manifest": pod | {"spec": {"containers": [main], "restartPolicy": "Never"}},
        "companions": [companion | {"stringData" if kind == "Secret" else "data": data}],
    }


def submitted(portal, values):
    return submit_job(values, actor=portal.actor("member"))[0]


def test_a_key_that_a_new_version_of_a_config_map_lacks_is_removed(portal):
    first = submitted(portal, bringing("ConfigMap", RATE="1", DEBUG="1"))
    portal.wait_for(first, Job.State.RUNNING)
    portal.finish(first)
    portal.wait_for(submitted(portal, bringing("ConfigMap", RATE="1")), Job.State.RUNNING)
    assert portal.client.get("configmaps", "settings", NAMESPACE)["data"] == {"RATE": "1"}


def test_a_secret_stays_for_a_job_whose_own_copy_has_been_erased(portal, monkeypatch):
    monkeypatch.setattr(rounds, "FRESH_FOR", timedelta(0))
    blocker = portal.submit(workers=4)
    portal.wait_for(blocker, Job.State.RUNNING)
    first, other, last = (submitted(portal, bringing("Secret", KEY=key)) for key in ("one", "two", "one"))
    portal.tick_until(lambda: last.refresh_from_db() or "stringData" not in last.companions[0], "the erasure")

    cancel_job(first, actor=portal.actor("member"))
    portal.finish(blocker)
    portal.wait_for(last, Job.State.RUNNING)
    assert b64decode(portal.client.get("secrets", "settings", NAMESPACE)["data"]["KEY"]) == b"one"
    assert f"Job {last.pk} has another version of the Secret" in wait_of(other).text


def test_a_sweeps_secret_is_erased_from_the_jobs_behind_its_cap_too(portal):
    values = {"job": bringing("Secret", KEY="hunter2"), "variants": [{"N": str(n)} for n in range(3)], "max_running": 1}
    sweep, _ = submit_sweep(values, actor=portal.actor("member"))
    portal.wait_for(sweep.jobs.earliest("pk"), Job.State.RUNNING)
    assert "hunter2" not in str([*Job.objects.values(), vars(sweep)])


def test_a_refusal_fails_only_the_job_that_is_at_fault(portal, monkeypatch):
    monkeypatch.setattr(
        "scheduling.actions.jobs.submit.check_in_cluster", lambda _: None
    )  # as if no worker had answered
    monkeypatch.setattr(rounds, "FRESH_FOR", timedelta(0))
    limits = {"limits": [{"type": "Container", "max": {"memory": "400Gi"}}]}
    portal.client.create("limitranges", {"metadata": {"name": "site", "namespace": NAMESPACE}, "spec": limits})
    portal.wait_for(portal.submit(workers=4, memory="8Gi"), Job.State.RUNNING)
    pod = {"spec": {"enableServiceLinks": True}}
    fine, greedy = (portal.submit(pod=pod, memory=memory) for memory in ("8Gi", "401Gi"))
    portal.wait_for(greedy, Job.State.FAILED)
    assert wait_of(fine).code != "missing"


def test_a_preflight_check_that_crashes_blocks_no_other_job(portal, monkeypatch):
    def provide(job, namespaces):
        return [] if job.name != "broken" else [][0]

    monkeypatch.setattr(rounds, "apply_companions", provide)
    portal.fleet.add_claim(NAMESPACE, "data")
    broken, other = portal.submit(name="broken", secrets=["hub"]), portal.submit(**DATA)
    portal.wait_for(other, Job.State.RUNNING)
    assert "could not check its pods" in wait_of(broken).text


def test_a_job_is_not_kept_to_its_node_by_its_own_pods_on_its_disk(portal):
    add_disk(portal.client)
    job = portal.submit(**DATA)
    portal.wait_for(job, Job.State.RUNNING)
    rounds._checks.clear()
    with portal.kubelet.lock:  # so that its pod stays
        cancel_job(job, actor=portal.actor("member"))  # a job that is stopping is checked, as it may start again
        assert portal.tick_until(lambda: rounds._checks[portal.cluster.uid], "a check")
    assert not Preflight.objects.exclude(volume_terms={}).exists()


def test_default_resources_stay_within_the_namespaces_own_limit_range(portal):
    spec = {"limits": [{"type": "Container", "max": {"memory": "100Gi"}}]}
    portal.client.create("limitranges", {"metadata": {"name": "site", "namespace": NAMESPACE}, "spec": spec})
    portal.tick_until(lambda: pod_maximums(portal.cluster), "the LimitRange")
    job = portal.submit()
    portal.wait_for(job, Job.State.RUNNING)
    assert portal.pods(job)[0]["spec"]["containers"][0]["resources"]["limits"]["memory"] in ("100Gi", str(100 * 2**30))


def test_a_gang_of_several_nodes_is_told_that_it_cannot_share_a_disk(portal):
    add_disk(portal.client)
    forecast = dry_run(JOB | DATA | {"workers": 2}, actor=portal.actor("member"))
    assert (forecast.code, "data can be mounted on only one node" in forecast.text) == ("missing", True)
    assert dry_run(JOB | DATA | {"workers": 2, "gpus": 4}, actor=portal.actor("member")).verdict == "now"


def test_a_small_gang_that_shares_a_disk_waits_for_room_on_one_node(portal):
    add_disk(portal.client)
    others = [portal.submit(gpus=5) for _ in range(4)]
    for other in others:
        portal.wait_for(other, Job.State.RUNNING)
    job, free = portal.submit(workers=2, gpus=2, **DATA), portal.submit(workers=2, gpus=2)
    portal.wait_for(free, Job.State.RUNNING)
    assert (len(set(free.attempts.get().nodes)), job.attempts.count()) == (2, 0)

    portal.finish(others[-1])
    rounds._checks.clear()
    portal.wait_for(job, Job.State.RUNNING)
    assert len(set(job.attempts.get().nodes)) == 1
