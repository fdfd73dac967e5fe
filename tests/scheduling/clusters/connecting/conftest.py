from types import SimpleNamespace

import pytest

from scheduling.clusters.kubernetes.inspector import Inspector
from scheduling.clusters.survey import Survey
from tenants.actions.fleet import save_cluster
from tenants.actor import COMMAND_LINE
from tests.portal.test_admin_commands import admin as admin


@pytest.fixture
def edge(world, tmp_path):
    """A real cluster, newly declared, whose kubeconfig does not exist."""
    values = {"name": "edge", "backend": "kubernetes", "queueing": "kueue", "kubeconfig": str(tmp_path / "absent")}
    return save_cluster(None, values, actor=COMMAND_LINE)


@pytest.fixture
def answers(monkeypatch):
    """What every real cluster now answers. An exception is raised."""
    given = SimpleNamespace(examine=[], preview=[], survey=Survey(), storage_classes={})

    def answering(question):
        def answer(*_):
            if isinstance(found := getattr(given, question), Exception):
                raise found
            return found

        return answer

    for question in vars(given):
        monkeypatch.setattr(Inspector, question, answering(question))
    return given
