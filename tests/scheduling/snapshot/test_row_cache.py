"""A row's version comes from the database, and in another way on each, so these run on PostgreSQL too."""

from operator import attrgetter

import pytest
from django.db import transaction

from scheduling.control.backends import ProgramStore
from scheduling.models import Job, SimulatedState
from scheduling.snapshot.load import load_snapshot
from scheduling.snapshot.row_cache import RowCache, version_of_tables
from tenants.models import Cluster, Tier

pytestmark = pytest.mark.races


@pytest.fixture
def names(world):
    """Reads each waiting job's name, and says which it had to work out."""
    cache = RowCache(Job)

    def read(**given):
        derived = []
        found = cache.read("waiting", Job.objects.queued(), lambda job: derived.append(job.name) or job.name, given)
        return list(found.values()), derived

    for name in "abc":
        world.submit(name=name)
    read()
    return read


def test_only_a_row_that_has_changed_is_read_again(names):
    assert names() == (["a", "b", "c"], [])

    Job.objects.filter(name="b").update(name="renamed")

    assert names() == (["a", "renamed", "c"], ["renamed"])


def test_rows_come_and_go_with_the_query(names, world):
    Job.objects.filter(name="a").update(state="cancelled")
    world.submit(name="d")

    assert names() == (["b", "c", "d"], ["d"])


def test_a_write_that_was_rolled_back_is_forgotten(names):
    with transaction.atomic():
        Job.objects.filter(name="b").update(name="never")
        assert names()[0] == ["a", "never", "c"]
        transaction.set_rollback(True)

    assert names()[0] == ["a", "b", "c"]


def test_every_row_is_read_again_when_what_it_was_worked_out_from_changes(names):
    assert names(levels=1)[1] == []
    assert sorted(names(levels=2)[1]) == ["a", "b", "c"]


def test_a_change_to_a_related_row_counts(world):
    cache, jobs = RowCache(Job, Tier), Job.objects.select_related("tier")
    job = world.submit()
    cache.read("all", jobs, attrgetter("tier.priority"))

    Tier.objects.filter(pk=job.tier_id).update(priority=7)

    assert cache.read("all", jobs, attrgetter("tier.priority")) == {job.pk: 7}


def test_a_waiting_job_is_loaded_with_its_tier_as_that_is_now(world):
    job, cluster = world.submit(), Cluster.objects.get()
    load_snapshot(cluster, world.clock.now)

    Tier.objects.filter(pk=job.tier_id).update(priority=7)

    assert load_snapshot(cluster, world.clock.now).waiting[job.pk].tier.priority == 7


def test_the_version_of_tables_follows_their_own_writes_alone(world):
    before = version_of_tables(Tier, Cluster)
    world.submit()
    assert version_of_tables(Tier, Cluster) == before

    Tier.objects.filter(name="training").update(grace_s=1)

    assert version_of_tables(Tier, Cluster) != before


def test_a_simulated_cluster_stores_just_the_programs_that_it_was_left_with(world):
    world.submit(command=["sleep", "5"])
    lasting = world.submit(command=["sleep", "500"])
    world.run_for(10, step=5)
    later = world.submit(command=["sleep", "500"])
    world.cycle(2)

    stored = SimulatedState.objects.get().runs
    assert stored.keys() == {job.attempts.get().key for job in (lasting, later)}
    assert ProgramStore(later.cluster).read() == stored
