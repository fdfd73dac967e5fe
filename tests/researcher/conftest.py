import pytest

from tests.api.clients import Api


@pytest.fixture
def member(world):
    return Api(world.token("member"))
