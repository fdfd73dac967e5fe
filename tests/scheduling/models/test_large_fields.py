"""A job's text can be a megabyte, so nothing reads that of a whole queue."""

import tracemalloc
from copy import copy

import pytest
from django.apps import apps
from django.db import connection

from scheduling.actions.jobs.submit import submit_job
from scheduling.models import Attempt, Job
from tenants.api import pagination
from tenants.db.large_fields import large_fields_of
from tests.support.api_client import JOB, Api

JOBS, SIZE = 200, 100_000
TEXT = "x" * SIZE
CONTAINER = {"name": "worker", "env": [{"name": "A", "value": TEXT}]}
POD = {"containers": [CONTAINER | {"image": "train:1", "resources": {"limits": {"nvidia.com/gpu": 8}}}]}
LARGE = {
    "env": JOB | {"env": {"A": TEXT}},
    "command": JOB | {"command": ["echo", TEXT]},
    "pod": JOB | {"pod": {"spec": {"containers": [CONTAINER]}}},
    "manifest": {"manifest": {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": POD}},
}
PAGES = ("/", "/jobs/", "/teams/vision/", "/teams/vision/queue/", "/usage/")


@pytest.mark.sqlite_only  # PostgreSQL stores large values apart from their rows
def test_large_fields_are_the_last_columns_of_their_tables(db):
    """If this fails, a migration has added a column behind them. End it with `MoveColumnsLast`."""
    for model in filter(large_fields_of, apps.get_models()):
        with connection.cursor() as cursor:
            columns = [
                each.name for each in connection.introspection.get_table_description(cursor, model._meta.db_table)
            ]
        assert set(columns[-len(model.LARGE_FIELDS) :]) == set(model.LARGE_FIELDS)


def test_a_queue_of_large_jobs_takes_no_more_memory_than_a_few_of_them(world, visit):
    world.submit(workers=4)
    world.run_for(2)
    firsts = [submit_job(values, actor=world.actor("member"))[0] for values in LARGE.values()]
    lead, neighbour = visit("lead"), Api(world.token("neighbour"))

    def use_the_portal():
        world.run_for(2)
        assert {lead.open(path).status for path in PAGES} == {200}
        assert neighbour.post("jobs/", JOB | {"workers": 4}).status == 201

    use_the_portal()  # so that what is loaded once is not counted
    copies = [copy(job) for _ in range(JOBS // len(firsts)) for job in firsts]
    for job in copies:
        job.pk = None
    Job.objects.bulk_create(copies)
    tracemalloc.start()
    try:
        use_the_portal()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < JOBS * SIZE / 3


def test_a_page_of_the_api_holds_fewer_jobs_if_they_are_large(world, monkeypatch):
    monkeypatch.setattr(pagination, "MAX_CHARACTERS", 1.5 * SIZE)
    ids, pages, path = [world.submit(env={"A": TEXT}).pk for _ in range(5)], [], "jobs/"
    while path:
        answer = Api(world.token("member")).get(path).json
        pages.append([job["id"] for job in answer["results"]])
        path = answer["next"] and answer["next"].partition("/api/v1/")[2]
    assert pages == [ids[:2:-1], ids[2:0:-1], ids[:1]]


def test_a_large_field_is_read_if_it_is_named(world, django_assert_num_queries):
    world.submit(env={"A": "1"})
    world.run_for(2)
    with django_assert_num_queries(2):
        assert Job.objects.only("env").get().env == {"A": "1"}
        assert Attempt.objects.select_related("job").only("job__env").get().job.env == {"A": "1"}
