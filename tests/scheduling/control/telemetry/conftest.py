import pytest

from tests.support.http_servers import stub_server
from tests.support.telemetry import TelemetryWorld


@pytest.fixture
def site(db, clock, server):
    return TelemetryWorld(clock, server)


@pytest.fixture
def server():
    with stub_server() as made:
        yield made
