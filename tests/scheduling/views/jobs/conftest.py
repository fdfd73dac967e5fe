import pytest

from tests.support.api_client import Api


@pytest.fixture
def member(world):
    return Api(world.token("member"))
