import pytest

from scheduling.manifests.rights import BY_QUEUEING, rights
from tests.deploy.chart import NAMESPACE, Rendered


@pytest.mark.parametrize("queueing", BY_QUEUEING)
def test_the_worker_alone_gets_the_rights_that_fairway_lists(queueing):
    chart = Rendered({"rbac": {"queueing": queueing}})

    role, binding = chart.one("ClusterRole"), chart.one("ClusterRoleBinding")
    assert role["rules"] == rights(queueing)
    assert binding["roleRef"]["name"] == role["metadata"]["name"]
    assert binding["subjects"] == [{"kind": "ServiceAccount", "name": "fairway-worker", "namespace": NAMESPACE}]
