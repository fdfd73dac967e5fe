"""The portal's /metrics, and the alert rules that use them."""

import subprocess

import pytest
import yaml
from django.db import connection
from django.test.utils import CaptureQueriesContext
from prometheus_client.parser import text_string_to_metric_families

from scheduling.models import AppliedQuota
from tests.support.external import program
from tests.support.telemetry import MONITORING, simulate_reclaim


def scrape(client, token=None):
    text = client.get("/metrics", headers={"Authorization": f"Bearer {token}"} if token else {}).text
    return {
        (sample.name.removeprefix("fairway_"), *map(sample.labels.get, sorted(sample.labels))): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_a_tenants_series_are_counted_once_and_read_without_its_history(site, client):
    simulate_reclaim(site)
    AppliedQuota.objects.filter(tenant__name="speech").update(error="denied")
    token = site.token("admin")
    with CaptureQueriesContext(connection) as queries:
        found = scrape(client, token)

    vision, speech = ("h100", "vision"), ("h100", "speech")
    expected = {
        ("tenant_guaranteed_gpus", *vision): 8,
        ("tenant_waiting_gpus", *vision): 32,
        ("tenant_longest_wait_seconds", *vision): 240,
        ("tenant_wait_seconds_count", *vision): 1,
        ("tenant_preemptions_total", "h100", "reclaim", "vision"): 1,
        ("tenant_lost_gpu_seconds_total", *vision): 32 * 120,
        ("tenant_held_gpus", *speech): 8,
        ("tenant_used_gpus", *speech): 2,
        ("tenant_sync_failed", *speech): 1,
        ("telemetry_up", "lab"): 1,
    }
    assert {key: found[key] for key in expected} == expected
    assert found["cycle_duration_seconds", "lab"] > 0
    of_attempts = [query["sql"] for query in queries if '"scheduling_attempt"' in query["sql"]]
    assert of_attempts
    assert all('"ended_at" IS NULL' in sql for sql in of_attempts)


def test_a_scrape_names_only_the_tenants_that_its_token_may_see(site, client, settings):
    def tenants(token):
        return {key[-1] for key in scrape(client, token) if key[0].startswith("tenant_")}

    simulate_reclaim(site)
    assert tenants(None) == tenants("a-service-account's") == tenants(site.token("outsider")) == set()
    assert tenants(site.token("viewer")) == {"vision"}

    settings.FAIRWAY_METRICS_TOKEN = "for-prometheus"
    assert (tenants("for-prometheus"), tenants(site.token("viewer"))) == ({"vision", "speech"}, {"vision"})
    for sent in ("", "Bearer ", "Bearer for-prométheus", "Basic for-prometheus"):
        assert client.get("/metrics", headers={"Authorization": sent}).status_code == 401
    assert client.get("/api/v1/jobs/", headers={"Authorization": "Bearer for-prometheus"}).status_code == 401


@pytest.mark.parametrize("command", ["check rules alerts.yaml", "test rules alerts.test.yaml"])
def test_promtool_accepts_the_alert_rules(command):
    done = subprocess.run([program("promtool"), *command.split()], cwd=MONITORING, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_alert_has_a_case_in_which_it_fires():
    [group] = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"]
    cases = yaml.safe_load((MONITORING / "alerts.test.yaml").read_text())["tests"]

    fired = {check["alertname"] for case in cases for check in case["alert_rule_test"] if check["exp_alerts"]}
    assert fired == {rule["alert"] for rule in group["rules"]}
