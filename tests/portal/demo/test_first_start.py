import pytest

from portal.demo import build
from portal.demo.build import prepare
from tenants.actions.access.people import issue_password
from tenants.actor import COMMAND_LINE
from tenants.errors import Refusal
from tenants.models import AuditEntry, Cluster, User


@pytest.fixture(autouse=True)
def _own_folder(settings, tmp_path):
    settings.DATA_DIR = tmp_path


def test_the_demo_is_refused_in_a_portal_that_is_in_use(world, tmp_path):
    with pytest.raises(Refusal, match="FAIRWAY_DATA_DIR"):
        prepare()
    assert [cluster.name for cluster in Cluster.objects.all()] == ["lab"]
    assert not list(tmp_path.iterdir())


def test_the_demo_does_not_replace_an_existing_admins_password(db):
    _, password = issue_password({"username": "admin", "admin": True}, actor=COMMAND_LINE)
    with pytest.raises(Refusal):
        prepare()
    assert User.objects.get().check_password(password)


def test_a_build_that_is_interrupted_leaves_the_portal_empty(db, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(build, "simulate_history", interrupt)
    with pytest.raises(KeyboardInterrupt):
        prepare()
    assert [model.objects.count() for model in (Cluster, User, AuditEntry)] == [0, 0, 0]
