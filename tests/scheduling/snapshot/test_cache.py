"""The cache reads a row again only after a write, and is never stale. The change log differs on each database."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from random import Random

import pytest
from django.core.management import call_command
from django.db import connection, transaction

from scheduling.control.backends import ProgramStore
from scheduling.models import Change, Job, SimulatedState, Sweep
from scheduling.snapshot import change_log
from scheduling.snapshot.cache import CachedRows
from scheduling.snapshot.change_log import prune_change_log, read_changes
from scheduling.snapshot.load import load_snapshot
from tenants.models import Cluster, Tier

pytestmark = pytest.mark.races


@pytest.fixture
def names(world):
    """Returns the waiting jobs' names from a cache, and those of them that it had to read."""
    cache = CachedRows(Job.objects.queued())

    def read():
        loaded = []
        found = cache.read(lambda jobs: [(job.pk, loaded.append(job.name) or job.name) for job in jobs])
        return list(found.values()), sorted(loaded)

    for name in "abc":
        world.submit(name=name)
    read()
    return read


@contextmanager
def other_connection():
    """Yields a function that calls another in a thread which has a connection of its own."""
    with ThreadPoolExecutor(1) as thread:
        try:
            yield lambda call: thread.submit(call).result()
        finally:
            thread.submit(lambda: connection.close()).result()


def rename(old, new):
    Job.objects.filter(name=old).update(name=new)


def test_only_a_row_that_has_changed_is_read_again(names, django_assert_num_queries):
    with django_assert_num_queries(1):
        assert names() == (["a", "b", "c"], [])

    rename("b", "renamed")

    assert names() == (["a", "renamed", "c"], ["renamed"])
    assert names() == (["a", "renamed", "c"], [])


def test_rows_enter_and_leave_the_cache_with_the_query(names, world):
    Job.objects.filter(name="a").update(state="cancelled")
    Job.objects.filter(name="b").delete()
    world.submit(name="d")
    assert names() == (["c", "d"], ["d"])

    with connection.cursor() as cursor:
        cursor.execute("UPDATE scheduling_job SET state = 'waiting' WHERE name = 'a'")

    assert names() == (["a", "c", "d"], ["a"])


def test_a_write_that_was_rolled_back_is_forgotten(transactional_db, names):
    with transaction.atomic():
        rename("b", "never")
        assert names()[0] == ["a", "never", "c"]
        transaction.set_rollback(True)
    rename("c", "later")  # which on SQLite takes the same position in the log

    assert names() == (["a", "b", "later"], ["b", "later"])


def test_a_large_write_that_was_rolled_back_is_forgotten(names, monkeypatch):
    monkeypatch.setattr(change_log, "UNCOMMITTED_ENTRIES", 0)
    with transaction.atomic():
        rename("b", "never")
        assert names()[0] == ["a", "never", "c"]
        transaction.set_rollback(True)
    rename("c", "later")

    assert names()[0] == ["a", "b", "later"]


def test_an_uncommitted_write_is_seen_only_by_its_own_thread(transactional_db, names):
    with other_connection() as elsewhere:
        with transaction.atomic():
            rename("b", "renamed")
            assert names()[0] == ["a", "renamed", "c"]
            assert elsewhere(names)[0] == ["a", "b", "c"]
            assert names()[0] == ["a", "renamed", "c"]
            assert elsewhere(names)[0] == ["a", "b", "c"]

        assert elsewhere(names)[0] == ["a", "renamed", "c"]


def test_a_write_is_not_missed_when_a_later_one_commits_first(transactional_db, names, monkeypatch):
    """SQLite has one writer at a time, so there the later one must wait."""
    monkeypatch.setattr(change_log, "ENTRIES_KEPT", 0)
    overlaps = connection.vendor == "postgresql"
    with other_connection() as elsewhere:
        with transaction.atomic():
            rename("a", "slow")
            if overlaps:
                elsewhere(lambda: rename("b", "fast"))
                elsewhere(prune_change_log)
            assert elsewhere(names)[0] == ["a", "fast" if overlaps else "b", "c"]
        rename("b", "fast")

        assert elsewhere(names) == (["slow", "fast", "c"], ["slow"] if overlaps else ["fast", "slow"])


def test_an_open_transaction_does_not_make_readers_fetch_later_entries_again(transactional_db, names):
    """On SQLite nobody else can write meanwhile, so there the transaction has ended."""
    with other_connection() as elsewhere, transaction.atomic() if connection.vendor == "postgresql" else nullcontext():
        cursor, _ = elsewhere(lambda: read_changes([Job], None))
        Tier.objects.update(grace_s=1)
        for _ in range(3):
            elsewhere(lambda: rename("b", "b"))
        cursor, changes = elsewhere(lambda: read_changes([Job], cursor))

        assert changes == {Job: {Job.objects.get(name="b").pk}}
        assert not cursor.pending
        assert elsewhere(lambda: read_changes([Job], cursor))[1] == {}


@pytest.mark.slow
def test_no_write_is_missed_while_threads_commit_roll_back_read_and_prune(transactional_db, world, monkeypatch):
    monkeypatch.setattr(change_log, "ENTRIES_KEPT", 20)
    cache, jobs = CachedRows(Job.objects.all()), [world.submit(name="0") for _ in range(4)]

    def read(job):
        return cache.read(lambda rows: rows.values_list("pk", "name"))[job.pk]

    def write(job):
        chance, committed = Random(jobs.index(job)), "0"
        try:
            for number in map(str, range(1, 100)):
                with transaction.atomic():
                    Job.objects.filter(pk=job.pk).update(name=number)
                    assert chance.random() < 0.5 or read(job) == number
                    transaction.set_rollback(is_undone := chance.random() < 0.3)
                committed = committed if is_undone else number
                if chance.random() < 0.2:
                    prune_change_log()
                assert read(job) == committed
        finally:
            connection.close()

    with ThreadPoolExecutor(len(jobs)) as threads:
        list(threads.map(write, jobs))


def test_pruning_makes_only_a_reader_that_is_far_behind_reload(transactional_db, names, monkeypatch):
    monkeypatch.setattr(change_log, "ENTRIES_KEPT", 2)
    rename("a", "first")
    prune_change_log()
    assert names() == (["first", "b", "c"], ["first"])

    rename("b", "second")
    for _ in range(3):
        rename("c", "c")
    prune_change_log()

    assert Change.objects.count() == 2
    assert names() == (["first", "second", "c"], ["c", "first", "second"])


def test_everything_is_reloaded_from_another_database_that_has_the_same_log(names):
    cursor, _ = read_changes([Job], None)

    assert read_changes([Job], cursor)[1] == {}
    assert read_changes([Job], cursor._replace(database="restored"))[1] is None


def test_entries_that_a_dump_brought_from_a_busier_server_hide_no_write(names):
    Change.objects.create(position=10**15, token=1, table=Job._meta.db_table, row_id=0)
    names()
    rename("a", "renamed")

    prune_change_log()

    assert names() == (["renamed", "b", "c"], ["renamed"])
    assert Change.objects.filter(position=10**15).exists() == (connection.vendor == "sqlite")


def test_a_migration_restores_a_lost_trigger_and_caches_then_reload(transactional_db, names):
    with connection.cursor() as cursor:
        on_table = " ON scheduling_job" * (connection.vendor == "postgresql")
        cursor.execute(f"DROP TRIGGER log_update_scheduling_job{on_table}")
    rename("a", "unlogged")

    call_command("migrate", verbosity=0)

    assert names()[0] == ["unlogged", "b", "c"]
    rename("b", "logged")
    assert names() == (["unlogged", "logged", "c"], ["logged"])


def test_a_load_that_fails_is_tried_again(world):
    cache = CachedRows(Tier.objects.filter(name="training"))

    def load(tiers):
        return [(tier.pk, 600 // tier.grace_s) for tier in tiers]

    cache.read(load)
    Tier.objects.filter(name="training").update(grace_s=0)

    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            cache.read(load)


def test_a_table_without_triggers_cannot_be_cached(db):
    with pytest.raises(LookupError, match="LOGGED_TABLES"):
        CachedRows(Sweep.objects.all()).read(list)


def test_a_row_is_read_again_after_a_write_to_a_related_row(world):
    cache, job = CachedRows(Job.objects.all(), {Tier: "tier"}), world.submit()
    cache.read(lambda jobs: jobs.values_list("pk", "tier__priority"))

    Tier.objects.filter(pk=job.tier_id).update(priority=7)

    assert cache.read(lambda jobs: jobs.values_list("pk", "tier__priority")) == {job.pk: 7}


def test_a_waiting_job_is_loaded_with_its_tier_as_that_is_now(world):
    job, cluster = world.submit(), Cluster.objects.get()
    load_snapshot(cluster, world.clock.now)

    Tier.objects.filter(pk=job.tier_id).update(priority=7)

    assert load_snapshot(cluster, world.clock.now).waiting[job.pk].tier.priority == 7


def test_only_writes_to_the_tables_that_are_asked_for_are_reported(world):
    cursor, _ = read_changes([Tier, Cluster], None)
    world.submit()
    cursor, changes = read_changes([Tier, Cluster], cursor)
    assert changes == {}

    Tier.objects.filter(name="training").update(grace_s=1)

    assert read_changes([Tier, Cluster], cursor)[1] == {Tier: {Tier.objects.get(name="training").pk}}


def test_a_simulated_cluster_stores_just_the_programs_that_it_was_left_with(world):
    world.submit(command=["sleep", "5"])
    lasting = world.submit(command=["sleep", "500"])
    world.run_for(10, step=5)
    later = world.submit(command=["sleep", "500"])
    world.cycle(2)

    stored = SimulatedState.objects.get().runs
    assert stored.keys() == {job.attempts.get().key for job in (lasting, later)}
    assert ProgramStore(later.cluster).read() == stored
