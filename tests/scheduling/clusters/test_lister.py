"""The live and the cached lister give the same answers, and the cached one loads each kind once."""

from scheduling.clusters.kubernetes.client.kinds import JOBS, NAMESPACES, PODS, RESOURCE_QUOTAS, SERVICES, WORKLOADS
from scheduling.clusters.kubernetes.client.lister import CachedLister, LiveLister
from scheduling.clusters.kubernetes.client.objects import get_address, get_uid
from scheduling.clusters.kubernetes.observe.view import ClusterReader
from scheduling.manifests.names import run_name
from tests.support.backends import NAMESPACE, RealCluster
from tests.support.builders.desired_state import OWNER, workload


def pod(name, namespace="a", owner="job"):
    meta = {"name": name, "namespace": namespace, "ownerReferences": [{"uid": owner}]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta}


def test_a_views_lister_finds_the_same_objects_as_the_api_server(request):
    cluster = RealCluster(request, "kueue")
    gang = workload(*cluster.nodes[:2])
    cluster.start(gang)
    cluster.start(workload(*cluster.nodes[2:], key="j8-a1", job_id=8))

    def read(lister):
        job = lister.get(JOBS, run_name(OWNER, gang.ref.key), NAMESPACE)
        assert lister.get(JOBS, "absent", NAMESPACE) is None
        found = (
            [job, lister.get(NAMESPACES, NAMESPACE)],
            lister.list(RESOURCE_QUOTAS, NAMESPACE),
            *(lister.list_owned(kind, job) for kind in (PODS, SERVICES, WORKLOADS)),
        )
        return [sorted(map(get_uid, objects)) for objects in found]

    api = cluster.backend.api
    live = read(LiveLister(api))
    assert list(map(len, live)) == [2, 1, 2, 1, 1]
    assert read(ClusterReader(api, cluster.config).read().build_lister()) == live


def test_a_cached_lister_loads_a_kind_once_until_it_is_invalidated():
    loads, first, second = [], pod("first"), pod("second", namespace="b")
    lister = CachedLister(lambda kind: loads.append(kind) or [first, second])

    assert (lister.list(PODS), lister.list(PODS, "b"), lister.get(PODS, "first", "a")) == (
        [first, second],
        [second],
        first,
    )
    assert loads == [PODS]

    lister.invalidate(PODS)
    lister.list(PODS)
    assert loads == [PODS, PODS]


def test_a_cached_lister_shows_its_callers_writes():
    job, old, new = {"metadata": {"uid": "job"}}, pod("old"), pod("new")
    lister = CachedLister(lambda kind: [old, pod("other", owner="another job")])
    assert lister.list_owned(PODS, job) == [old]

    lister.store(PODS, get_address(new), new)
    assert lister.list_owned(PODS, job) == [old, new]
    lister.remove(old)
    assert (lister.list_owned(PODS, job), lister.get(PODS, "old", "a")) == ([new], None)
