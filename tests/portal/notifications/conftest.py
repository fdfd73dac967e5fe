import pytest

from tests.support.notifications import start_notifying


@pytest.fixture
def world(world):
    return start_notifying(world)
