"""Fixtures for tests of access: `ada` leads vision through a group of single sign-on, and has no password."""

import pytest

from tenants.actions.tenants import save_tenant
from tenants.actor import COMMAND_LINE
from tests.support.notifications import start_notifying
from tests.support.sso_user import ISSUER, sign_in_with_groups


@pytest.fixture
def ada(world, settings):
    settings.FAIRWAY_OIDC_ISSUER, settings.FAIRWAY_OIDC_ADMIN_GROUPS = ISSUER, ["ops"]
    save_tenant(world.tenant("vision"), {"sso_groups": [{"group": "leads", "role": "lead"}]}, actor=COMMAND_LINE)
    return sign_in_with_groups("leads")


@pytest.fixture
def world(world):
    return start_notifying(world)
