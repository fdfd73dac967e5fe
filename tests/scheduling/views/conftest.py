import pytest

from tenants.actions.requests import request_quota


@pytest.fixture
def asked(world):
    values = {"pool": "h100", "guaranteed": 6, "reason": "A deadline"}
    return request_quota(world.tenant("vision"), values, actor=world.actor("lead"))
