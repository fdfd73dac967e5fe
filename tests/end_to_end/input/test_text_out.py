"""Stores injected text in every column that can hold it, and checks that all output keeps it as text."""

import csv
import io
import json
import re

import pytest
import yaml
from django.apps import apps
from django.db import models
from prometheus_client.parser import text_string_to_metric_families

from portal.notifications.models import Webhook
from portal.notifications.routing.collect import collect_notifications
from scheduling import tasks
from scheduling.actions.attempts.checkpoints import report_checkpoint
from scheduling.actions.jobs.cancel import cancel_job
from scheduling.actions.jobs.sweeps import submit_sweep
from scheduling.actions.jobs.templates import save_template
from scheduling.control.reconcile import build_workload
from scheduling.control.tenants.tenancy import load_desired_tenancy
from scheduling.manifests.desired import ClusterOptions
from scheduling.manifests.names import JOB_NAME
from scheduling.manifests.serialization import as_yaml, as_yaml_stream
from scheduling.manifests.tenancy.cluster import cluster_manifests
from scheduling.manifests.workload import job as workload
from scheduling.models import Cordon, Job, TelemetryStatus, WhatIf
from scheduling.pods.roles import OTHER_LABELS
from scheduling.reports.export import UsageExportSpec, WaitsExportSpec
from tenants.actions.tenants import save_tenant
from tenants.models import QuotaRequest
from tests.support.api_client import JOB, Api
from tests.support.bad_input.injection import LINE, LINES, InjectedMarkup, matrix_rows
from tests.support.builders.cluster_objects import expand_like_kubelet
from tests.support.builders.desired_state import first_pod
from tests.support.controlplane.fleet import environment
from tests.support.notifications import deliver_all
from tests.support.routes import create_route_objects

# The portal makes these, or they must match a pattern. A column that is not named here gets the text.
NOT_FREE = {
    "AllowedHost": "origin",
    "Attempt": "device run_key",
    "AuditEntry": "action",
    "CauseSpan": "shape cause",
    "Change": "table",
    "Cluster": "name queueing_namespace model_label",
    "ClusterReport": "digest",
    "ClusterStatus": "tenancy_digest",
    "Cordon": "node place",
    "Delivery": "needs topic path",
    "FailedSave": "image",
    "FormDraft": "digest",
    "FormReceipt": "digest form",
    "Hold": "device",
    "ImageBackoff": "image credentials",
    "Job": "idempotency_key fingerprint source_uid mig preflight",
    "JobEvent": "action",
    "JobRevision": "tier shape",
    "LayoutStep": "node config",
    "LogTail": "worker stamp node",
    "Node": "name model stuck_run",
    "Notification": "needs topic path",
    "Pool": "name model resource",
    "Preferences": "time_zone",
    "Preflight": "key",
    "Sweep": "idempotency_key fingerprint",
    "Tenant": "name namespace",
    "Tier": "name",
    "Token": "key digest",
    "User": "password username folded_name email sso_issuer sso_subject",
    "Webhook": "origin url secret",
}


def free_columns():
    for app in ("tenants", "scheduling", "notifications"):
        for model in apps.get_app_config(app).get_models():
            texts = (f for f in model._meta.fields if isinstance(f, models.CharField | models.TextField))
            not_free = NOT_FREE.get(model.__name__, "").split()
            if columns := [field for field in texts if not field.choices and field.name not in not_free]:
                yield model, columns


def store_text_everywhere(text, world):
    """Stores the text in JSON columns through the actions, and in the others directly, as a cluster could supply it."""
    ids, admin, folder = create_route_objects(world), world.actor("admin"), f"/ckpt/{LINE}"
    texts = {"command": [text], "env": {"A": text}, "labels": {LINE: text}, "volumes": [{"claim": "a", "path": folder}]}
    values = JOB | texts | {"name": LINE, "tenant": "vision", "gpus": 1, "checkpoint": {"path": folder}}
    job = world.submit(**values, secrets=[{"name": "a", "path": f"/{LINE}"}])
    world.run_for(6, step=3)
    report_checkpoint(job.attempts.get(), {"path": f"{folder}/1"}, actor=admin)
    groups = [{"group": LINE, "role": "member"}]
    save_tenant(world.tenant("vision"), {"description": text, "sso_groups": groups}, actor=admin)
    ids["sweep"] = submit_sweep({"job": values, "grid": {"B": [text]}}, actor=admin)[0].pk
    ids["template"] = save_template({"job": values}, actor=admin)[0].pk
    Cordon.objects.create(cluster=job.cluster, node="node-002", since=world.clock.now)
    TelemetryStatus.objects.get_or_create(cluster=job.cluster)
    WhatIf.objects.create(request=QuotaRequest.objects.get(), guaranteed=1, limit=1, asked_at=world.clock.now)
    tasks.read_logs(job.cluster_id)
    filled = {
        model: model.objects.update(**{field.name: text[: field.max_length] for field in columns})
        for model, columns in free_columns()
    }
    assert [model for model, rows in filled.items() if not rows] == [], "these tables need a row"
    return ids | {"job": job.pk}


@pytest.fixture(params=[LINE, pytest.param(LINES, marks=pytest.mark.slow)], ids=["line", "lines"])
def text(request):
    return request.param


def test_stored_text_stays_text_in_pages_the_api_and_metrics(world, visit, text):
    ids, showing = store_text_everywhere(text, world), 0
    browser = visit("admin", headers={"Authorization": f"Bearer {world.token('admin')}"}).client
    paths = [
        path for method, path, _ in matrix_rows(ids) if method == "GET" and not re.search("export|schema|sso", path)
    ]
    for path in paths:
        answer = browser.get(path)
        assert answer.status_code < 500, path
        if answer["Content-Type"].startswith("text/html"):
            assert InjectedMarkup(answer.text).found == [], path
            showing += "&lt;x-mark&gt;" in answer.text
        elif path.startswith("/api/"):
            assert answer["Content-Type"].endswith("json"), path
    assert showing > 30

    series = [one for family in text_string_to_metric_families(browser.get("/metrics").text) for one in family.samples]
    assert any(one.labels.get("tenant") == "vision" for one in series)
    assert not any("onmark" in str(one) for one in series)


def test_stored_text_is_no_formula_in_csv(world, text):
    store_text_everywhere(text, world)
    client, cells = Api(world.token("admin")), []
    for subject, spec in (("usage", UsageExportSpec), ("waits", WaitsExportSpec)):
        for by in spec().fields["by"].choices:
            content = client.get(f"{subject}/export/?by={by}").body.decode("utf-8-sig")
            rows = list(csv.reader(io.StringIO(content, newline="")))
            assert len(set(map(len, rows))) <= 1
            cells += [cell for row in rows for cell in row]
    assert f"'{text}" in {cell.replace(";'", ";") for cell in cells}
    assert [part for cell in cells for part in cell.split(";") if part.startswith(tuple("=+-@\t\r"))] == []


def test_stored_text_stays_text_in_mail_and_webhooks(world, smtp, receiver, text):
    mailbox, job = smtp(), Job.objects.get(pk=store_text_everywhere(text, world)["job"])
    Webhook.objects.all().delete()  # so that only the receiver on loopback is called
    receiver.hook(world)
    collect_notifications()
    world.clock.advance(hours=4)
    cancel_job(job, actor=world.actor("lead"), reason=text)
    world.run_for(6, step=3)
    deliver_all()

    to, message = mailbox.messages[-1]
    assert (to, message["Bcc"], message.get_content_type()) == (["member@example.com"], None, "text/plain")
    assert all(LINE[:61] in part for part in (message["Subject"], message.get_content()))
    body = json.loads(receiver.posts[-1][2])
    assert (LINE[:61] in body["fairway"]["title"], "<x-mark" in str([body["text"], body["blocks"]])) == (True, False)


def test_stored_text_stays_text_in_manifests(world, text):
    job = Job.objects.get(pk=store_text_everywhere(text, world)["job"])
    attempt = build_workload(job.attempts.get())
    written, pod = workload.job_manifest(attempt, "owner"), first_pod(attempt)
    assert [yaml.safe_load(as_yaml(each)) for each in (written, pod)] == [written, pod]
    reaching = [pod["spec"]["containers"][0]["command"][0], environment(pod)["A"]]
    assert [*map(expand_like_kubelet, reaching), written["metadata"]["annotations"][JOB_NAME]] == [text] * 3
    # Labels that Kubernetes would refuse reach the pod as JSON in one annotation.
    assert json.loads(pod["metadata"]["annotations"].pop(OTHER_LABELS)) == job.labels != {}
    assert "onmark" not in str([pod["metadata"], written["metadata"]["labels"]])

    for queueing in ("native", "kueue", "volcano"):
        dialect = ClusterOptions("owner", queueing, "model", ("block", "rack"))
        objects = list(cluster_manifests(load_desired_tenancy(job.cluster, world.clock.now), dialect))
        assert list(yaml.safe_load_all(as_yaml_stream(objects))) == objects
        assert {each["kind"] for each in objects if "onmark" in str(each)} == {"RoleBinding"}  # whose subject it is
