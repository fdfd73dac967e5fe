import pytest

from tests.support.http_servers import canned
from tests.support.telemetry import Site


@pytest.fixture
def site(db, clock, server):
    return Site(clock, server)


@pytest.fixture
def server():
    with canned() as made:
        yield made
