import pytest
from django.core.cache import cache
from hypothesis import settings

from tests.world import World

pytest_plugins = ["tests.controlplane.fixtures"]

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
