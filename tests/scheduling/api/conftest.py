from functools import cache

import pytest

from tests.support.api_client import Api


@pytest.fixture
def api(world):
    """`api("lead")` calls as that person."""
    return cache(lambda username: Api(world.token(username)))
