"""The Helm chart's rights, secrets, probes and refusals of bad values, rendered with the real Helm."""

import os
import time

import pytest

from scheduling.manifests.install.rbac import BY_QUEUEING, list_rules
from tests.support.deploy.chart import COMPONENTS, FULL, HOST, NAMESPACE, Rendered, render
from tests.support.deploy.pods import Pod, new_secret
from tests.support.external import ROOT


@pytest.fixture(scope="module")
def chart():
    return Rendered(FULL)


@pytest.mark.parametrize("queueing", BY_QUEUEING)
def test_the_worker_alone_gets_the_rights_that_fairway_lists(queueing):
    chart = Rendered({"rbac": {"queueing": queueing}})

    role, binding = chart.one("ClusterRole"), chart.one("ClusterRoleBinding")
    assert role["rules"] == list_rules(queueing)
    assert binding["roleRef"]["name"] == role["metadata"]["name"]
    assert binding["subjects"] == [{"kind": "ServiceAccount", "name": "fairway-worker", "namespace": NAMESPACE}]


def test_the_rights_to_change_mig_layouts_are_given_only_on_request():
    assert Rendered({"rbac": {"layouts": True}}).one("ClusterRole")["rules"] == list_rules("native", layouts=True)


def test_the_rights_for_dra_and_numa_zones_are_given_on_request():
    role = Rendered({"rbac": {"dra": True, "numaTopology": True}}).one("ClusterRole")

    assert role["rules"] == list_rules("native", dra=True, numa_topology=True)


def test_credentials_reach_the_worker_alone(chart):
    def credentials(component):
        spec = chart.template(component)["spec"]
        mounted = [volume["secret"]["secretName"] for volume in spec["volumes"] if "secret" in volume]
        return spec.get("serviceAccountName"), spec["automountServiceAccountToken"], mounted

    assert credentials("worker") == ("fairway-worker", True, ["east-access", "west-access"])
    assert [credentials(component) for component in ("web", "beat", "migrate")] == [(None, False, [])] * 3


def test_a_portal_that_manages_only_remote_clusters_has_no_rights_in_its_own():
    chart = Rendered({"rbac": {"create": False}})

    assert chart.all("ClusterRole") == chart.all("ClusterRoleBinding") == []
    assert chart.template("worker")["spec"]["automountServiceAccountToken"] is False


def test_every_pod_has_a_read_only_root_filesystem(chart):
    for component in COMPONENTS:
        (container,) = chart.template(component)["spec"]["containers"]
        assert container["securityContext"]["readOnlyRootFilesystem"]


def test_the_service_and_the_budget_select_the_web_pods_alone(chart):
    labels = {component: chart.template(component)["metadata"]["labels"] for component in COMPONENTS}
    for selector in (
        chart.one("Service")["spec"]["selector"],
        chart.one("PodDisruptionBudget")["spec"]["selector"]["matchLabels"],
    ):
        assert [component for component in COMPONENTS if selector.items() <= labels[component].items()] == ["web"]


def test_the_ingress_serves_the_public_host():
    spec = Rendered(FULL | {"publicUrl": f"https://{HOST}:8443"}).one("Ingress")["spec"]

    assert (spec["rules"][0]["host"], spec["tls"][0]["hosts"]) == (HOST, [HOST])


def test_the_web_pods_and_their_scraper_share_the_metrics_token():
    chart = Rendered({"metrics": {"requireToken": True, "serviceMonitor": {"enabled": True, "labels": {"a": "b"}}}})
    monitor, service = chart.one("ServiceMonitor"), chart.one("Service")

    [endpoint] = monitor["spec"]["endpoints"]
    token = {"name": "FAIRWAY_METRICS_TOKEN", "valueFrom": {"secretKeyRef": endpoint["authorization"]["credentials"]}}
    holders = [name for name in COMPONENTS if token in chart.template(name)["spec"]["containers"][0]["env"]]
    assert holders == ["web", "migrate"]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert (endpoint["port"], monitor["metadata"]["labels"]["a"]) == (service["spec"]["ports"][0]["name"], "b")


def test_an_upgrade_with_the_same_values_changes_nothing(chart):
    assert Rendered(FULL).objects == chart.objects


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"rbac": {"queueing": "slurm"}}, "volcano"),
        ({"publicUrl": HOST}, "publicUrl"),
        ({"publicUrl": f"https://{HOST}/portal"}, "publicUrl"),
        ({"existingSecret": ""}, "existingSecret"),
        ({"beat": {"replicas": 2}}, "replicas"),
        ({"workers": {"replicas": 2}}, "workers"),
        ({"worker": {"threads": 1}}, "threads"),
        ({"worker": {"kubeconfigs": {"../east": "access"}}}, "../east"),
        ({"ingress": {"enabled": True}}, "ingress.enabled needs publicUrl"),
        ({"ingress": {"enabled": True, "tlsSecret": "tls"}, "publicUrl": f"http://{HOST}"}, "begins with https://"),
    ],
)
def test_bad_values_are_refused(values, message):
    done = render(values)

    assert done.returncode
    assert message in done.stderr


def test_an_empty_setting_fails_the_migration_job(chart, tmp_path):
    pod = Pod(chart.template("migrate"), new_secret(), tmp_path)

    done = pod.run(*pod.container["command"])
    assert done.returncode
    assert "DATABASE_URL: is empty" in done.stderr


def test_djangos_deployment_check_finds_no_issue(chart, tmp_path):
    pod = Pod(chart.template("web"), new_secret(), tmp_path)

    done = pod.run("python", ROOT / "manage.py", "check", "--deploy", "--fail-level", "WARNING")
    assert "no issues (0 silenced)" in done.stdout, done.stderr


@pytest.mark.parametrize("component", ["worker", "beat"])
def test_probes_fail_without_a_recent_pulse(chart, tmp_path, component):
    pod = Pod(chart.template(component), new_secret(), tmp_path)
    assert not pod.passes("startup")

    pod.pulse.touch()
    os.utime(pod.pulse, (0, time.time() - 90))
    assert (pod.passes("readiness"), pod.passes("liveness")) == (False, True)

    os.utime(pod.pulse, (0, time.time() - 300))
    assert not pod.passes("liveness")


def test_single_sign_on_and_its_secret_reach_only_the_web_pods_and_the_migration():
    oidc = {"issuer": "https://id.example.com", "clientId": "fairway", "adminGroups": ["cn=ops,ou=it"]}
    chart = Rendered({"oidc": oidc, "proxyCount": 0})
    env = {
        component: {
            each["name"]: each.get("value") for each in chart.template(component)["spec"]["containers"][0]["env"]
        }
        for component in COMPONENTS
    }
    assert [component for component in COMPONENTS if "FAIRWAY_OIDC_CLIENT_SECRET" in env[component]] == [
        "web",
        "migrate",
    ]
    assert (env["web"]["FAIRWAY_OIDC_ADMIN_GROUPS"], env["web"]["FAIRWAY_PROXY_COUNT"]) == ("cn=ops,ou=it\n", "0")
    assert "oidc.clientId" in render({"oidc": oidc | {"clientId": ""}}).stderr


def test_the_workers_are_told_how_long_to_keep_history(chart):
    def days(chart):
        [container] = chart.template("worker")["spec"]["containers"]
        return [each["value"] for each in container["env"] if each["name"] == "FAIRWAY_HISTORY_DAYS"]

    assert (days(chart), days(Rendered({"historyDays": 90}))) == ([], ["90"])
    assert "historyDays" in render({"historyDays": -1}).stderr


@pytest.mark.parametrize(("replicas", "make_way"), [(1, 0), (2, 1), (5, 1)])
def test_a_rolling_update_needs_no_spare_capacity_unless_there_is_one_replica(replicas, make_way):
    chart = Rendered({"web": {"replicas": replicas}, "worker": {"replicas": replicas}})

    strategies = {each["metadata"]["name"]: each["spec"]["strategy"] for each in chart.all("Deployment")}
    rolling = {"rollingUpdate": {"maxUnavailable": make_way, "maxSurge": 1}}
    assert strategies == {"fairway-web": rolling, "fairway-worker": rolling, "fairway-beat": {"type": "Recreate"}}


def test_every_helm_upgrade_in_the_manual_waits_for_the_pods():
    lines = (ROOT / "docs/admin-guide/install.md").read_text().splitlines()

    installs = [line for line in lines if line.startswith("helm upgrade")]
    assert installs
    assert all("--wait" in line.split() for line in installs)
