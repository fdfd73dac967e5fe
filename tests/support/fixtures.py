"""Fixtures that tests of any package may use. The root conftest loads this module as a plugin."""

import uuid
from functools import cache, partial
from types import SimpleNamespace

import psycopg
import pytest
from django.test import Client

from scheduling.clusters.kubernetes.inspector import Inspector
from scheduling.clusters.survey import Survey
from tenants.actions.fleet import save_cluster
from tenants.actions.quotas.requests import request_quota
from tenants.actor import COMMAND_LINE
from tenants.models import User
from tests.support.api_client import Api
from tests.support.pages.reading import Visitor
from tests.support.scenario import Scenario
from tests.support.stores import postgres_server
from tests.support.usage_records import TWO_POOLS, Records, at
from tests.support.world import World


@pytest.fixture
def clock(monkeypatch):
    """Takes over Django's clock, which the actions, the cycle and the simulated cluster all read."""
    return World.freeze_clock(monkeypatch)


@pytest.fixture
def world(db, clock):
    return World(clock)


@pytest.fixture
def visit(db):
    """A browser in which this person is signed in, or nobody is."""

    def visitor(username=None, **options):
        client = Client(**options)
        if username:
            client.force_login(User.objects.get(username=username))
        return Visitor(client)

    return visitor


@pytest.fixture
def api(world):
    """`api("lead")` calls as that person."""
    return cache(lambda username: Api(world.token(username)))


@pytest.fixture
def make_scenario(db, clock, monkeypatch):
    return partial(Scenario, clock, monkeypatch)


@pytest.fixture
def pending_request(world):
    values = {"pool": "h100", "guaranteed": 6, "reason": "A deadline"}
    return request_quota(world.tenant("vision"), values, actor=world.actor("lead"))


@pytest.fixture
def edge(world, tmp_path):
    """A real cluster, newly declared, whose kubeconfig does not exist."""
    values = {"name": "edge", "backend": "kubernetes", "queueing": "kueue", "kubeconfig": str(tmp_path / "absent")}
    return save_cluster(None, values, actor=COMMAND_LINE)


@pytest.fixture
def inspector_results(monkeypatch):
    """What every real cluster now answers. An exception is raised."""
    given = SimpleNamespace(run_checks=[], preview=[], survey=Survey(), storage_classes={})

    def answering(question):
        def answer(*_):
            if isinstance(found := getattr(given, question), Exception):
                raise found
            return found

        return answer

    for question in vars(given):
        monkeypatch.setattr(Inspector, question, answering(question))
    return given


@pytest.fixture(scope="session")
def postgres_url():
    with postgres_server() as server:
        yield server.url


@pytest.fixture
def new_database(postgres_url):
    def create():
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(postgres_url, autocommit=True) as server:
            server.execute(f"CREATE DATABASE {name}")
        return f"{postgres_url.rpartition('/')[0]}/{name}"

    return create


@pytest.fixture
def records(db, clock):
    clock.now = at(-24)
    return Records(clock, TWO_POOLS)
