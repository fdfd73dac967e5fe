from django.db import OperationalError, connection
from django.db.migrations.recorder import MigrationRecorder
from prometheus_client.parser import text_string_to_metric_families


def refuse(*_):
    raise OperationalError("connection refused")


def test_a_portal_whose_database_is_down_is_alive_but_not_ready(client, db):
    assert client.get("/readyz").status_code == 200
    with connection.execute_wrapper(refuse):
        assert [client.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]


def test_a_portal_with_migrations_pending_is_not_ready(client, db):
    MigrationRecorder(connection).migration_qs.filter(app="scheduling").delete()

    answer = client.get("/readyz")
    assert (answer.status_code, answer.content) == (503, b"migrations are pending\n")


def test_metrics_describe_the_fleet_and_name_no_tenant(client, world):
    world.cycle()
    world.submit(workers=4)
    world.submit(workers=2, tier="experiment")
    world.cycle()
    world.clock.advance(seconds=7)

    text = client.get("/metrics").content.decode()
    found = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert found["fairway_gpus", "h100"] == found["fairway_gpus_in_use", "h100"] == 32
    assert (found["fairway_jobs", "waiting"], found["fairway_jobs", "failed"]) == (1, 0)
    assert found["fairway_last_cycle_age_seconds", "lab"] == 7
    assert "vision" not in text
