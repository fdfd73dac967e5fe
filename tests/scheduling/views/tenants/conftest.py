from functools import partial

import pytest

from tests.support.rig import Rig


@pytest.fixture
def make_rig(db, clock, monkeypatch):
    return partial(Rig, clock, monkeypatch)
