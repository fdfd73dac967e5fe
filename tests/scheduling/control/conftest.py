from functools import partial

import pytest

from tests.support.rig import Rig


@pytest.fixture
def fleet(db, clock, monkeypatch):
    return partial(Rig, clock, monkeypatch)
