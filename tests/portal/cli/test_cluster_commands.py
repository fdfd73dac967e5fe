"""What the commands do without a cluster to reach. tests/end_to_end/controlplane/test_connect.py has the rest."""

import json
from pathlib import Path

import pytest
import yaml

from portal.cli.admin import modes, render
from scheduling.clusters.findings import problem
from scheduling.manifests.install.rbac import list_rules
from scheduling.manifests.install.settings import BY_QUEUEING
from scheduling.models import ClusterStatus
from tenants.actions.fleet import save_cluster
from tenants.actor import COMMAND_LINE
from tenants.models import AuditEntry, Cluster


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("diff", "is missing or unusable"),
        ("import", "is missing or unusable"),
        ("manage", "finds 1 problem in edge: connection. Nothing was changed."),
        ("release --timeout 0", "edge is not handed back yet. The kubeconfig"),
        ("diff --cluster lab", "lab is simulated"),
        ("doctor --cluster mars", "no cluster named 'mars'. The clusters are: edge, lab."),
        ("render --settings --rbac", "either"),
        ("render --queueing kueue", "--queueing goes with"),
        ("render --rbac --namespace A_B", "the name of a Kubernetes namespace"),
        ("render --settings --cluster lab", "Native queueing has no settings"),
    ],
)
def test_a_command_that_fails_prints_the_cause(admin, edge, command, cause):
    result = admin(*command.split())
    assert (result.exit_code > 0, result.stdout) == (True, "")
    assert cause in result.stderr


def test_the_doctor_checks_every_real_cluster_and_quotes_no_credential(admin, edge):
    Path(edge.kubeconfig).write_text("users: [{token: hunter2\n")
    save_cluster(None, {"name": "far", "backend": "kubernetes", "kubeconfig": edge.kubeconfig}, actor=COMMAND_LINE)
    result = admin("doctor", "--json")
    assert result.exit_code == 1
    assert {name: found[0]["code"] for name, found in json.loads(result.stdout).items()} == dict.fromkeys(
        ("edge", "far"), "connection"
    )
    assert "hunter2" not in result.output + admin("doctor").output
    assert "Name a cluster with --cluster" in admin("diff").stderr


def test_doctor_passes_with_only_warnings_and_escapes_control_characters(admin, edge, inspector_results):
    result = admin("doctor")
    assert (result.exit_code, result.stdout.splitlines()[0]) == (0, "edge: 0 problems, 1 warning")
    inspector_results.run_checks = [problem("a", "\x1b]0;title\x07\x00", "Mend.")]
    assert "a: ?]0;title??" in admin("doctor").stdout


def test_the_modes_are_changed_and_audited(admin, edge):
    assert admin("manage", "--force").exit_code == 0
    assert admin("observe").exit_code == 0
    entries = AuditEntry.objects.filter(target="edge").order_by("pk")[1:]
    assert [entry.new.get("mode", entry.action) for entry in entries] == ["cluster.force", "manage", "observe"]


def test_release_waits_for_the_workers_and_runs_no_cycle_beside_them(admin, world, monkeypatch):
    world.submit()
    world.run_for(5)
    epoch = ClusterStatus.objects.get().lease_epoch
    monkeypatch.setattr(modes.time, "sleep", lambda _: world.cycle())
    assert admin("release").stdout == "lab is handed back. No job was stopped, and 1 of Fairway's run on.\n"
    assert ClusterStatus.objects.get().lease_epoch == epoch + 1


def test_release_names_the_job_that_it_is_waiting_for(admin, world):
    job = world.submit()
    world.cycle()
    assert f"Still starting or stopping: {job}." in admin("release", "--timeout", "0").stderr


def test_render_needs_no_connection_and_uses_no_anchors(admin, edge):
    for name, kind in (("lab", "Role"), ("edge", "AdmissionCheck")):
        text = admin("render", "--cluster", name).stdout
        assert kind in {manifest["kind"] for manifest in yaml.safe_load_all(text)}
        assert not any(getattr(event, "anchor", None) for event in yaml.parse(text))
    assert yaml.safe_load(admin("render", "--settings").stdout) == BY_QUEUEING["kueue"]


@pytest.mark.parametrize("queueing", Cluster.Queueing.values)
def test_rbac_is_rendered_without_the_portal(admin, monkeypatch, queueing):
    monkeypatch.delattr(render, "opened_portal")
    account, role, binding = yaml.safe_load_all(admin("render", "--rbac", "--queueing", queueing).stdout)
    assert role["rules"] == list_rules(queueing)
    assert binding["subjects"] == [{"kind": "ServiceAccount", **account["metadata"]}]
