"""The tests of the chart that need the control plane, in one file so that it starts once."""

import json
import secrets
import socket
import threading
from collections import Counter
from contextlib import suppress

import pytest
from urllib3.exceptions import HTTPError

from tests.support.controlplane.client import ApiError
from tests.support.controlplane.fleet import RACK_LABEL
from tests.support.deploy.chart import COMPONENTS, FULL, NAMESPACE, Rendered
from tests.support.deploy.installation import Caller, installed
from tests.support.waiting import eventually
from tests.support.world import PLATFORM

JOB_LABEL = "fairway.internal/job"


def dry_run(client, manifest):
    version, kind = manifest["apiVersion"], manifest["kind"].lower()
    root = "/api/v1" if version == "v1" else f"/apis/{version}"
    scope = "" if kind.startswith("cluster") else f"/namespaces/{NAMESPACE}"
    plural = f"{kind}es" if kind.endswith("s") else f"{kind}s"
    return client.request("POST", f"{root}{scope}/{plural}?dryRun=All&fieldValidation=Strict", manifest)


def pod_from(template):
    return {"apiVersion": "v1", "kind": "Pod", **template, "metadata": template["metadata"] | {"name": "pod"}}


@pytest.mark.parametrize("values", [{}, FULL], ids=["default", "full"])
def test_a_restricted_namespace_accepts_the_chart(fleet, values):
    client, chart = fleet.client, Rendered(values)
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    client.create("namespaces", {"metadata": {"name": NAMESPACE, "labels": labels}})
    fleet.wait_for_namespace(NAMESPACE)

    for manifest in chart.objects:
        dry_run(client, manifest)
    client.create("serviceaccounts", chart.one("ServiceAccount"))
    for component in COMPONENTS:  # Pod Security judges only pods
        dry_run(client, pod_from(chart.template(component)))

    lax = pod_from(chart.template("web"))
    del lax["spec"]["securityContext"]
    with pytest.raises(ApiError, match="violates PodSecurity"):
        dry_run(client, lax)


@pytest.fixture
def silent_cluster(tmp_path):
    """The path and the token of a kubeconfig for a server that accepts connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        token, path = secrets.token_hex(16), tmp_path / "silent.kubeconfig"
        config = {
            "current-context": "silent",
            "clusters": [{"name": "silent", "cluster": {"server": f"https://127.0.0.1:{listener.getsockname()[1]}"}}],
            "users": [{"name": "silent", "user": {"token": token}}],
            "contexts": [{"name": "silent", "context": {"cluster": "silent", "user": "silent"}}],
        }
        path.write_text(json.dumps(config))
        yield str(path), token


def count_pods_made(client):
    """Returns a counter of the pods created for each job from now on.

    The API server keeps too little history to ask later.
    """
    made, start = Counter(), client.request("GET", "/api/v1/pods")["metadata"]["resourceVersion"]

    def follow():
        with suppress(HTTPError):  # the server stops
            for event in client.watch("pods", start):
                if event["type"] == "ADDED":
                    made[event["object"]["metadata"].get("labels", {}).get(JOB_LABEL)] += 1

    threading.Thread(target=follow, daemon=True).start()
    return made


@pytest.mark.slow
def test_the_processes_of_the_chart_run_a_fleet(control_plane, fleet, postgres_url, silent_cluster, tmp_path):
    client, (silent_kubeconfig, silent_token) = fleet.client, silent_cluster
    pods_made = count_pods_made(client)
    real = {"backend": "kubernetes", "mode": "manage", "topology": [{"level": "rack", "label": RACK_LABEL}]}
    clusters = [
        real | {"name": "silent", "kubeconfig": silent_kubeconfig},
        real | {"name": "lab", "kubeconfig": control_plane.kubeconfig, "context": "native"},
    ]

    def finish(caller, *jobs):
        for pod in client.list("pods", labels=f"{JOB_LABEL} in ({','.join(map(str, jobs))})"):
            fleet.kubelet.finish(pod)
        caller.wait_for("succeeded", *jobs)

    with installed(postgres_url, tmp_path) as portal:
        portal.admin("apply", "-", stdin=PLATFORM | {"clusters": clusters})
        password = portal.admin("user", "admin", "--admin")
        admin = Caller(portal, portal.admin("token", "--user", "admin"))
        portal.wait_until_started()
        session = portal.sign_in("admin", password)
        eventually(lambda: b'fairway_gpus{pool="h100"} 32' in portal.web.get("/metrics").body, "the nodes")

        borrower = admin.submit(tenant="vision", workers=4)
        admin.wait_for("running", borrower)
        owners = [admin.submit(tenant="speech", gpus=2) for _ in range(8)]
        eventually(lambda: client.list("jobs", labels=f"{JOB_LABEL}={owners[0]}"), "the first launch")
        portal.kill_lease_holder("lab")
        admin.wait_for("running", *owners)
        admin.wait_for("waiting", borrower)
        finish(admin, *owners)
        admin.wait_for("running", borrower)
        finish(admin, borrower)

        assert admin.outcomes(borrower) == ["preempted", "succeeded"]
        assert [admin.outcomes(owner) for owner in owners] == [["succeeded"]] * 8
        assert pods_made == {str(borrower): 2 * 4} | dict.fromkeys(map(str, owners), 1)

        logs = [pod.log for pod in portal.pods]
        eventually(lambda: any("silent is unavailable" in log.read_text() for log in logs), "the silence to be noticed")
        for pod in (portal.web, portal.beat, *portal.workers):
            assert (pod.passes("readiness"), pod.passes("liveness")) == (True, True)
            assert not list(pod.working_folder.iterdir())

        pages = ["/", "/admin/fleet/", "/admin/clusters/lab/edit/", "/audit/", "/teams/vision/", f"/jobs/{borrower}/"]
        assert {portal.fetch(page, headers=session).status for page in pages} == {200}
        assert {admin.get(route).status for route in ("clusters/", "clusters/lab/", "clusters/silent/")} == {200}
        shown = "\n".join([*portal.answers, *(log.read_text() for log in logs)])
        hidden = [*control_plane.tokens.values(), silent_token, *portal.passwords]
        assert [secret for secret in hidden if secret in shown] == []
