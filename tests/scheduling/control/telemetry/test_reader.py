"""The client and the DCGM reader, against answers that a healthy Prometheus cannot be made to give."""

import json
import socket

import pytest

from scheduling.clusters.telemetry.dcgm import read_dcgm
from scheduling.clusters.telemetry.prometheus import Prometheus
from scheduling.clusters.telemetry.readings import TelemetryUnavailable
from tests.support.http_servers import gauge, matrix
from tests.support.telemetry import QUERY

SECRET = "s3cret-t0ken"


@pytest.fixture
def token_file(tmp_path):
    (tmp_path / "token").write_text(f"{SECRET}\n")
    return tmp_path / "token"


def complaint(prometheus):
    with pytest.raises(TelemetryUnavailable) as caught:
        prometheus.query("up")
    return str(caught.value)


@pytest.mark.parametrize(
    ("gauges", "expected"),
    [
        ([("DEV_GPU_UTIL", [0, 90, 0])], (0.3, 0.9)),
        ([("DEV_GPU_UTIL", 0), ("DEV_DEC_UTIL", 70)], (0.7, 0.7)),
        ([("DEV_DEC_UTIL", 0), ("DEV_FB_USED", 100)], None),
        ([("DEV_GPU_UTIL", ["NaN", "+Inf", 2147483632])], None),
        ([("PROF_GR_ENGINE_ACTIVE", 0)], (0, 0)),
        ([("PROF_GR_ENGINE_ACTIVE", 0), ("DEV_XID_ERRORS", 31)], None),
        ([("PROF_GR_ENGINE_ACTIVE", 0), ("DEV_XID_ERRORS", 31), ("DEV_GPU_UTIL", 80)], (0.8, 0.8)),
    ],
)
def test_a_gpu_counts_as_idle_only_if_all_its_valid_metrics_say_so(server, gauges, expected):
    server.pages[QUERY] = matrix(gauge(metric, value, "a", 0) for metric, value in gauges)

    found = [(round(one.busy, 3), one.peak) for one in read_dcgm(Prometheus(server.url)).readings]
    assert found == ([expected] if expected else [])


def test_a_fatal_code_is_seen_even_if_a_harmless_one_follows_it(server):
    server.pages[QUERY] = matrix([gauge("DEV_XID_ERRORS", [0, 79, 154], "a", 0)])

    assert {xid.code for xid in read_dcgm(Prometheus(server.url)).xids} == {79, 154}


@pytest.mark.parametrize(
    ("status", "body", "told"),
    [
        (401, f"<html>Bearer {SECRET} is not welcome</html>", "Check its token"),
        (302, "", "answered 302"),
        (200, "[]", "no query result"),
        (200, '{"status": "success", "data": {"resultType": "scalar", "result": [1, "2"]}}', "no query result"),
        (503, json.dumps({"status": "error", "errorType": "timeout", "error": f"for {SECRET}"}), "503, timeout"),
    ],
)
def test_a_failure_is_explained_without_the_token(server, token_file, status, body, told):
    server.pages[QUERY] = status, body

    text = complaint(Prometheus(server.url, str(token_file)))
    assert told in text
    assert SECRET not in text
    assert [header for _, header in server.requests] == [f"Bearer {SECRET}"]


def test_a_token_file_that_is_missing_or_holds_something_else_is_not_sent(server, token_file):
    token_file.write_text(f"user: me\ntoken: {SECRET}\n")

    assert "one token and nothing else" in complaint(Prometheus(server.url, str(token_file)))
    assert "cannot be read" in complaint(Prometheus(server.url, f"{token_file}.gone"))
    assert server.requests == []


def test_a_server_that_never_answers_times_out():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert "did not answer within 0.05 s" in complaint(Prometheus(url, timeout_s=0.05))


def test_settings_that_could_hold_a_secret_are_refused_and_the_rest_are_for_admins(site):
    admin, url = site.api("admin"), "clusters/lab/"
    for name, value in [
        ("prometheus_url", f"https://me:{SECRET}@prometheus.example"),
        ("prometheus_url", f"https://prometheus.example/?token={SECRET}"),
        ("prometheus_url", "prometheus.example:9090"),
        ("prometheus_token_file", SECRET),
        ("prometheus_selector", 'cluster="lab"} or up{'),
    ]:
        refusal = admin.patch(url, {name: value})
        assert (refusal.status, refusal.json["field"]) == (400, name)
        assert SECRET not in refusal.body.decode()

    saved = admin.patch(url, {"prometheus_url": f"{site.server.url}/", "prometheus_selector": '{a=~"b|c"}'})
    assert (saved.json["prometheus_url"], saved.json["prometheus_selector"]) == (site.server.url, 'a=~"b|c"')
    assert b"prometheus" not in site.api("lead").get(url).body
