import pytest
from django.core.cache import cache
from django.test import Client
from hypothesis import settings

from tenants.models import User
from tests.pages.reading import Visitor
from tests.world import World

pytest_plugins = ["tests.controlplane.fixtures", "tests.controlplane.portal"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _empty_cache():
    cache.clear()


@pytest.fixture
def clock(monkeypatch):
    """Takes over Django's clock, which the actions, the cycle and the simulated cluster all read."""
    return World.take_over_clock(monkeypatch)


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
