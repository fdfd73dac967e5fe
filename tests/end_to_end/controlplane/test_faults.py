"""Single faults, each at its worst moment. tests/end_to_end/chaos mixes them at random."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from django.db.models import F
from django.utils import timezone

from scheduling.actions.jobs.adopt import adopt_job
from scheduling.actions.jobs.cancel import cancel_job
from scheduling.clusters.base import ClusterUnavailable, KubectlJob, Phase
from scheduling.clusters.kubernetes.adopt.kubectl_jobs import is_kubectl_gpu_job
from scheduling.clusters.kubernetes.client.api import Api
from scheduling.clusters.kubernetes.client.connection import Refused
from scheduling.clusters.kubernetes.launch.dependents import create_dependents
from scheduling.control.backends import get_backend
from scheduling.control.lease import LEASE_DURATION
from scheduling.manifests.desired import Source
from scheduling.manifests.names import OWNER, RUN, run_name
from scheduling.models import ClusterStatus, Job
from scheduling.snapshot.feasibility import load_max_snapshot
from tests.support.controlplane.client import GROUPS, ApiError
from tests.support.controlplane.portal import NAMESPACE, with_queueing
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow
State = Job.State


def lose_pods(monkeypatch, count):
    """Makes the next `count` requests for a pod time out. Returns the list to which their pods are added."""
    create, lost = Api.create, []

    def lose(api, manifest, **options):
        if manifest["kind"] == "Pod" and not options.get("dry_run"):
            lost.append(manifest)
            if len(lost) == count:
                monkeypatch.setattr(Api, "create", create)
            raise ClusterUnavailable("The API server could not be reached (TimeoutError).")
        return create(api, manifest, **options)

    monkeypatch.setattr(Api, "create", lose)
    return lost


def test_a_worker_that_loses_its_lease_during_a_launch_sends_nothing_more(portal, monkeypatch):
    create, real_now = Api.create, timezone.now

    def freeze_after_a_pod(api, manifest, **options):
        made = create(api, manifest, **options)
        if manifest["kind"] == "Secret":
            ClusterStatus.objects.update(lease_epoch=F("lease_epoch") + 1)
            monkeypatch.setattr(timezone, "now", lambda: real_now() + LEASE_DURATION)
        return made

    monkeypatch.setattr(Api, "create", freeze_after_a_pod)
    job = portal.submit(workers=2)
    eventually(lambda: portal.pods(job) or portal.tick(), "the launch")

    assert len(portal.pods(job)) == 1


def test_a_gang_whose_launch_is_cut_short_is_started_again_whole_at_no_cost(portal, monkeypatch):
    create = Api.create

    def lose_the_third_pod(api, manifest, **options):
        if manifest["kind"] == "Pod" and manifest["metadata"]["name"].endswith("-2"):
            monkeypatch.setattr(Api, "create", create)
            raise ClusterUnavailable("The API server could not be reached (TimeoutError).")
        return create(api, manifest, **options)

    monkeypatch.setattr(Api, "create", lose_the_third_pod)
    job = portal.submit(workers=4, gpus=2)
    portal.wait_for(job, State.RUNNING)

    first, second = job.attempts.all()
    assert (first.outcome, first.running_at, job.failures) == ("evicted", None, 0)
    assert [pod["metadata"]["labels"][RUN] for pod in portal.pods(job)] == [second.key] * 4


@with_queueing("native", "kueue")
@pytest.mark.parametrize("workers", [1, 2])
def test_a_launch_that_ends_before_its_first_pod_is_completed_in_the_same_attempt(portal, monkeypatch, workers):
    lost = lose_pods(monkeypatch, 1)
    job = portal.submit(workers=workers, gpus=2)
    portal.wait_for(job, State.RUNNING)
    assert (job.attempts.count(), len(portal.pods(job))) == (1, workers)

    cancel_job(job, actor=portal.actor("admin"))
    portal.wait_for(job, State.CANCELLED)
    portal.fleet.wait_for_policies()
    with pytest.raises(Refused, match="has been stopped"):
        get_backend(portal.cluster).api.create(*lost)


def test_a_lost_request_that_arrives_during_the_second_launch_does_no_harm(portal, monkeypatch):
    create, lost = Api.create, lose_pods(monkeypatch, 1)
    job = portal.submit(gpus=2)
    portal.tick_until(lambda: lost, "the first launch")

    def arrive_first(api, manifest, **options):
        if manifest["kind"] == "Pod" and lost:
            create(api, lost.pop())
        return create(api, manifest, **options)

    monkeypatch.setattr(Api, "create", arrive_first)
    portal.wait_for(job, State.RUNNING)
    assert (lost, job.attempts.count(), len(portal.pods(job))) == ([], 1, 1)


def test_an_attempt_is_launched_twice_at_most(portal, monkeypatch):
    lose_pods(monkeypatch, 2)
    job = portal.submit(gpus=2)
    portal.wait_for(job, State.RUNNING)
    assert [attempt.outcome for attempt in job.attempts.all()] == ["evicted", ""]


def test_a_gang_whose_job_is_edited_is_started_again_whole(portal):
    job = portal.submit(workers=2)
    edits = [{"parallelism": 5}, {"parallelism": 1}, {"suspend": True}]
    for number, edit in enumerate(edits, 1):
        attempt = portal.tick_until(job.attempts.filter(number=number).first, "an attempt")
        if number == 1:  # the others are edited as they start
            portal.wait_for(job, State.RUNNING)
        (made,) = portal.tick_until(
            lambda key=attempt.key: portal.client.list("jobs", labels=f"fairway.internal/run={key}"), "its Job"
        )
        portal.client.patch("jobs", made, {"spec": edit})
    portal.tick_until(job.attempts.filter(number=4).exclude(running_at=None).exists, "the last attempt")

    assert [(attempt.outcome, attempt.message) for attempt in job.attempts.all()[:3]] == [
        ("evicted", f"Its Job was {edit} outside the portal.") for edit in ("resized", "resized", "suspended")
    ]


def test_a_gang_that_loses_a_pod_before_it_has_a_node_is_started_again(portal, monkeypatch):
    with monkeypatch.context() as held_up:
        held_up.setattr("scheduling.clusters.kubernetes.backend.KubernetesBackend._hostname", lambda *_: "nowhere")
        job = portal.submit(workers=2)
        portal.tick_until(lambda: len(portal.pods(job)) == 2, "its pods")
        portal.client.delete("pods", portal.pods(job)[0])
    portal.wait_for(job, State.RUNNING)

    assert [attempt.outcome for attempt in job.attempts.all()] == ["evicted", ""]


def delete_alone_and_await_the_rest(portal):
    assert portal.client.list("secrets", NAMESPACE)
    portal.kubectl.delete("jobs", portal.client.list("jobs")[0], propagationPolicy="Orphan")

    kinds = ("pods", "secrets", "services", "workloads")
    portal.tick_until(lambda: not any(portal.client.list(kind, NAMESPACE) for kind in kinds), "all of it to go")


@with_queueing("native", "kueue")
@pytest.mark.parametrize("workers", [1, 2])
def test_a_job_that_is_deleted_without_its_dependents_leaves_none_behind(portal, workers):
    portal.wait_for(portal.submit(workers=workers), State.RUNNING)

    delete_alone_and_await_the_rest(portal)


def test_a_job_whose_first_pod_was_deleted_leaves_no_dependents_behind(portal):
    portal.wait_for(job := portal.submit(workers=2), State.RUNNING)
    first = portal.pods(job)[0]
    portal.client.delete("pods", first)
    uid = first["metadata"]["uid"]
    eventually(lambda: uid not in str([portal.client.list(kind, NAMESPACE) for kind in ("secrets", "services")]))

    delete_alone_and_await_the_rest(portal)


@with_queueing("kueue")
def test_a_gang_whose_workload_is_deleted_is_started_again(portal):
    portal.wait_for(job := portal.submit(workers=2), State.RUNNING)
    portal.client.delete("workloads", portal.client.list("workloads", NAMESPACE)[0])
    portal.tick_until(job.attempts.filter(number=2).exclude(running_at=None).exists, "another attempt")

    assert [attempt.outcome for attempt in job.attempts.all()] == ["evicted", ""]


@with_queueing("kueue")
def test_a_workload_that_has_lost_its_job_is_not_taken_for_one_made_with_kubectl(portal):
    portal.wait_for(job := portal.submit(), State.RUNNING)
    (workload,) = portal.client.list("workloads", NAMESPACE)
    assert not is_kubectl_gpu_job(workload | {"metadata": {"name": workload["metadata"]["name"]}}, ())

    delete_alone_and_await_the_rest(portal)
    assert list(Job.objects.all()) == [job]


def test_a_service_that_has_lost_its_owners_stays_while_its_job_does(portal):
    portal.wait_for(portal.submit(workers=2), State.RUNNING)
    (service,) = portal.client.list("services", NAMESPACE)
    portal.client.patch("services", service, {"metadata": {"ownerReferences": None}})
    labels = service["metadata"]["labels"]
    jobless = run_name(labels[OWNER], "r0")
    for name, marks in (("exposed-by-hand", labels), (jobless, labels | {RUN: "r0"})):
        meta = {"name": name, "namespace": NAMESPACE, "labels": marks}
        portal.client.create("services", {"metadata": meta, "spec": {"clusterIP": "None"}})

    portal.tick_until(lambda: not portal.client.get("services", jobless, NAMESPACE), "the one with no Job to go")
    names = [found["metadata"]["name"] for found in portal.client.list("services", NAMESPACE)]
    assert names == ["exposed-by-hand", service["metadata"]["name"]]

    again = service | {"apiVersion": "v1", "kind": "Service", "spec": {"clusterIP": "None"}}
    again["metadata"] = {"name": names[1], "namespace": NAMESPACE, "labels": labels}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "later", "namespace": NAMESPACE}}
    create_dependents(get_backend(portal.cluster).api, again, [secret])
    (owner,) = portal.client.get("secrets", "later", NAMESPACE)["metadata"]["ownerReferences"]
    assert owner["name"] == names[1]


@with_queueing("kueue")
@pytest.mark.parametrize("namespace", ["default", NAMESPACE])
def test_an_empty_workload_does_not_block_the_cycle(portal, request, namespace):
    empty = {"apiVersion": GROUPS["workloads"], "kind": "Workload", "metadata": {"name": "odd", "namespace": namespace}}
    try:
        request.addfinalizer(partial(portal.client.delete, "workloads", portal.client.create("workloads", empty)))
    except ApiError as refusal:
        pytest.skip(f"This Kueue's webhook keeps it out: {refusal}")

    portal.wait_for(job := portal.submit(), State.RUNNING)

    assert list(Job.objects.all()) == [job]


def test_a_submission_whose_roles_cannot_be_read_is_kept_as_failed(world):
    cluster, now = world.pool().cluster, world.clock.now
    job = Job(tenant=world.tenant("vision"), cluster=cluster)
    unread = KubectlJob(Source(NAMESPACE, "Job", "odd", "job-odd", "uid"), problem="It cannot be read.")
    adopt_job(job, unread, load_max_snapshot(cluster, now), now)
    assert list(Job.objects.values_list("state", "message")) == [(State.FAILED, "It cannot be read.")]


def test_an_attempt_lasts_while_a_pod_of_it_could_still_be_bound(portal, monkeypatch):
    create = Api.create

    def pin_to_a_slow_node(api, manifest, **options):
        for node in portal.client.list("nodes"):
            portal.client.patch("nodes", node, {"spec": {"unschedulable": True}})
        return create(api, manifest, **options)

    monkeypatch.setattr(Api, "create", pin_to_a_slow_node)
    job = portal.submit()
    portal.tick_until(job.attempts.exclude(unschedulable_since=None).exists, "its pod to be turned down")
    monkeypatch.setattr(
        "scheduling.clusters.kubernetes.backend.KubernetesBackend.stop", lambda *_: None
    )  # its worker died
    portal.client.delete("jobs", portal.client.list("jobs")[0], propagationPolicy="Orphan")

    portal.tick_until(job.attempts.exclude(outcome="").exists, "the deletion to be noticed")
    assert job.attempts.get().ended_at is None


@pytest.mark.parametrize("ending", ["cancelled", "deleted"])
def test_an_attempt_that_ends_during_an_outage_is_billed_until_its_pods_went(portal, monkeypatch, ending):
    job, real_now = portal.submit(workers=2), timezone.now
    portal.wait_for(job, State.RUNNING)
    portal.kubelet.hold(*(pods := portal.pods(job)))
    if ending == "cancelled":
        cancel_job(job, actor=portal.actor("member"))
        portal.tick()
    else:
        portal.client.delete("jobs", portal.client.list("jobs")[0], propagationPolicy="Background")

    before = datetime.now(UTC)
    portal.kubelet.release(*pods)
    eventually(lambda: not get_backend(portal.cluster).observe().runs, "its pods to go")
    after = datetime.now(UTC)
    monkeypatch.setattr(timezone, "now", lambda: real_now() + timedelta(hours=1))

    assert before <= portal.tick_until(lambda: job.attempts.get().ended_at, "its end") <= after


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_delayed_launch_is_not_billed(portal, monkeypatch, is_cancelled):
    def is_down(*_):
        raise ClusterUnavailable("The API server could not be reached.")

    with monkeypatch.context() as outage:
        real_now = timezone.now
        outage.setattr(timezone, "now", lambda: real_now() - timedelta(minutes=10))
        outage.setattr("scheduling.clusters.kubernetes.backend.KubernetesBackend.launch", is_down)
        job = portal.submit(workers=2)
        portal.tick_until(job.attempts.exists, "its admission")

    if is_cancelled:
        cancel_job(job, actor=portal.actor("member"))
        portal.wait_for(job, State.CANCELLED)
        assert job.attempts.get().held_seconds(timezone.now()) == 0
    else:
        before = datetime.now(UTC).replace(microsecond=0)
        portal.wait_for(job, State.RUNNING)
        attempt = job.attempts.get()
        assert before <= attempt.started_at <= attempt.running_at


def test_an_attempt_ends_when_its_pods_went_though_the_watch_is_behind(portal, monkeypatch):
    job, backend, real_now = portal.submit(), get_backend(portal.cluster), timezone.now
    portal.wait_for(job, State.RUNNING)
    job.attempts.update(running_at=real_now() + timedelta(minutes=30))  # as if that observation had come late too
    portal.kubelet.hold(*(pods := portal.pods(job)))
    portal.client.delete("jobs", portal.client.list("jobs")[0], propagationPolicy="Background")
    key = job.attempts.get().key
    eventually(lambda: backend.observe().runs[key].phase is Phase.DELETED, "the Job to go")
    behind = replace(backend.observe(), released_at={})
    portal.kubelet.release(*pods)
    eventually(lambda: not backend.observe().runs, "its pod to go")
    after = datetime.now(UTC)
    monkeypatch.setattr(timezone, "now", lambda: real_now() + timedelta(hours=1))

    with monkeypatch.context() as lagging:
        lagging.setattr(backend, "observe", lambda: behind)
        portal.tick()

    assert portal.tick_until(lambda: job.attempts.get().ended_at, "its end") <= after
