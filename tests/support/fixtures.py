"""Fixtures that tests of any package may use. The root conftest loads this module as a plugin."""

import uuid
from functools import cache, partial
from types import SimpleNamespace

import psycopg
import pytest
from django.test import Client

from portal.celery import app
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
    """Freezes Django's clock, which the actions, the cycle and the simulated cluster all read."""
    return World.freeze_clock(monkeypatch)


@pytest.fixture
def eager_tasks(monkeypatch):
    """Runs each Celery task at once, in the caller's thread, and lets its exceptions through."""
    monkeypatch.setitem(app.conf, "task_always_eager", True)
    monkeypatch.setitem(app.conf, "task_eager_propagates", True)


@pytest.fixture
def world(db, clock):
    return World(clock)


@pytest.fixture
def visit(db):
    """Returns a function that gives a `Visitor`, signed in as the named user or else anonymous."""

    def visitor(username=None, **options):
        client = Client(**options)
        if username:
            client.force_login(User.objects.get(username=username))
        return Visitor(client)

    return visitor


@pytest.fixture
def api(world):
    """Returns a function that gives an API client for a user, such as `api("lead")`."""
    return cache(lambda username: Api(world.token(username)))


@pytest.fixture
def make_scenario(db, clock, monkeypatch):
    """Returns a function that builds a `Scenario` from a fleet's size and its teams' quotas."""
    return partial(Scenario, clock, monkeypatch)


@pytest.fixture
def pending_request(world):
    """A request by vision's lead for 6 more guaranteed GPUs, not yet decided."""
    values = {"pool": "h100", "guaranteed": 6, "reason": "A deadline"}
    return request_quota(world.tenant("vision"), values, actor=world.actor("lead"))


@pytest.fixture
def edge(world, tmp_path):
    """A newly declared Kubernetes cluster named edge, whose kubeconfig does not exist."""
    values = {"name": "edge", "backend": "kubernetes", "queueing": "kueue", "kubeconfig": str(tmp_path / "absent")}
    return save_cluster(None, values, actor=COMMAND_LINE)


@pytest.fixture
def inspector_results(monkeypatch):
    """Stubs the methods of `Inspector`: each returns the attribute of its name, or raises it if it is an exception."""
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
    """The URL of a throwaway PostgreSQL server, for portals that run in processes of their own."""
    with postgres_server() as server:
        yield server.url


@pytest.fixture
def new_database(postgres_url):
    """Returns a function that creates an empty PostgreSQL database and returns its URL."""

    def create():
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(postgres_url, autocommit=True) as server:
            server.execute(f"CREATE DATABASE {name}")
        return f"{postgres_url.rpartition('/')[0]}/{name}"

    return create


@pytest.fixture
def records(db, clock):
    """A world of two pools in which a test writes past jobs directly, for reports."""
    clock.now = at(-24)
    return Records(clock, TWO_POOLS)
