import pytest
from django.test import Client

from tenants.actions.requests import request_quota
from tenants.models import User
from tests.pages.reading import Visitor


@pytest.fixture
def visit(db):
    """A browser in which this person is signed in, or nobody is."""

    def visitor(username=None, **options):
        client = Client(**options)
        if username:
            client.force_login(User.objects.get(username=username))
        return Visitor(client)

    return visitor


@pytest.fixture
def asked(world):
    values = {"pool": "h100", "guaranteed": 6, "reason": "A deadline"}
    return request_quota(world.tenant("vision"), values, actor=world.actor("lead"))
