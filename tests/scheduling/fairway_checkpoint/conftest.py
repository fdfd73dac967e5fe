from contextlib import ExitStack

import pytest

from tests.support.checkpoint_worker import Worker


@pytest.fixture
def worker(world, tmp_path):
    with ExitStack() as running:
        yield Worker(world, tmp_path, running)
