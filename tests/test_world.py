"""The `world` fixture, which most tests get by a replay of its writes."""

import pytest
from django.apps import apps
from django.db import transaction

from scheduling.models import Change
from tenants.models import Cluster
from tests.support.world import PLATFORM, World, build_world


def stored_by(build):
    """Returns all the rows after `build`, without what is random or from the real clock, and the cluster's uid."""
    with transaction.atomic():
        build()
        rows = [
            (
                model,
                {name: value for name, value in row.items() if name not in ("uid", "act", "password", "date_joined")},
            )
            for model in apps.get_models()
            if model is not Change
            for row in model._base_manager.values()
        ]
        uid = Cluster.objects.get().uid
        transaction.set_rollback(True)
    return rows, uid


@pytest.mark.sqlite_only
def test_a_replayed_world_has_the_rows_of_one_built_at_that_time(db, clock):
    _, first_uid = stored_by(lambda: World(clock))
    clock.advance(days=3)

    replayed, uid = stored_by(lambda: World(clock))

    assert replayed == stored_by(lambda: build_world(PLATFORM))[0]
    assert uid != first_uid
