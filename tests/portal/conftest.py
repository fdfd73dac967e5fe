import pytest

from tests.support.stores import postgres_server


@pytest.fixture(scope="session")
def postgres_url():
    with postgres_server() as server:
        yield server.url
