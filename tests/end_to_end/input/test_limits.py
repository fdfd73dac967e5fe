"""Tries each limit, at it and one past it, through the API, forms and CLI of a portal with limited memory and CPU."""

import json
import re
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest
import redis

from tests.support.api_client import JOB, HttpApi, fetch
from tests.support.bad_input.limits import MIB, assert_done, assert_failed, padded, with_rlimits
from tests.support.data_folders import query
from tests.support.migrated import migrated
from tests.support.serving import FAIRWAY, environment, fairway, serve
from tests.support.stores import redis_server
from tests.support.traffic import sign_in
from tests.support.waiting import eventually
from tests.support.world import PLATFORM

LARGE_FLEET = {
    "clusters": [{"name": "large", "backend": "simulated", "fleet": [{"model": "L4", "nodes": 64, "gpus": 64}]}],
    "pools": [{"name": "l4", "cluster": "large", "model": "L4"}],
    "tenants": [{"name": "gangs", "quotas": {"l4": {"guaranteed": 4096}}}],
}
JOB = JOB | {"tenant": "vision"}
GANG = JOB | {"tenant": "gangs", "gpus": 1, "cpu": "100m"}


class Interfaces:
    def __init__(self, portal, folder):
        self.portal, self.folder = portal, folder
        portal.admin("apply", "-", stdin=json.dumps({key: PLATFORM[key] + LARGE_FLEET[key] for key in PLATFORM}))
        self.api = HttpApi(portal.url, portal.admin("token", "--user", "admin"))
        cookies = sign_in(portal, "admin", re.search(r"with the password (\S+)", portal.output)[1]).headers
        self.cookies = dict(cookie.partition(";")[0].split("=") for cookie in cookies.get_all("Set-Cookie"))
        eventually(lambda: b'fairway_gpus{pool="l4"} 4096' in fetch(portal.url + "/metrics").body, "the nodes")

    def form(self, path, body, media_type="application/x-www-form-urlencoded"):
        headers = {
            "Cookie": "; ".join(map("=".join, self.cookies.items())),
            "X-CSRFToken": self.cookies["csrftoken"],
            "Content-Type": media_type,
        }
        return fetch(self.portal.url + path, "POST", body if isinstance(body, str) else urlencode(body), headers)

    def submit(self, text, *options):
        env = {"FAIRWAY_URL": self.portal.url, "FAIRWAY_TOKEN": self.api.token}
        program = with_rlimits(self.folder, memory_mib=256, cpu_s=30)
        return fairway(self.folder, "submit", "-", *options, stdin=text, env=env, program=program)

    def apply(self, text):
        program = with_rlimits(self.folder, memory_mib=512, cpu_s=60)
        return fairway(self.portal.data_dir, "admin", "apply", "-", stdin=text, program=program)


@pytest.fixture(scope="module")
def interfaces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    with serve(migrated(folder / "data"), program=with_rlimits(folder, memory_mib=1024, cpu_s=600)) as portal:
        yield Interfaces(portal, folder)
        assert "Traceback" not in portal.output


def test_a_request_is_1_mib_at_most(interfaces):
    body = json.dumps(JOB | {"command": "echo @"})
    assert interfaces.api.post("jobs/", padded(body, MIB).encode()).status == 201
    refused = interfaces.api.post("jobs/", padded(body, MIB + 1).encode())
    assert (refused.problem, "1 MiB" in refused.json["detail"]) == ((413, "too_large", None), True)


def test_a_form_is_1_mib_at_most(interfaces):
    body = urlencode(JOB) + "&tier=training&command=echo+@"
    assert interfaces.form("/jobs/new/", padded(body, MIB)).status == 302
    upload = '--b\r\nContent-Disposition: form-data; name="a"; filename="a"\r\n\r\n@\r\n--b--\r\n'
    for refused in (
        interfaces.form("/jobs/new/", padded(body, MIB + 1)),
        interfaces.form("/jobs/new/", padded(upload, MIB + 1), "multipart/form-data; boundary=b"),
    ):
        assert (refused.status, b"limit of 1 MiB" in refused.body) == (400, True)


def test_a_job_file_is_1_mib_at_most(interfaces):
    text = (
        "name: a\ntenant: vision\nimage: b\ngpus: 1\nenv: {A: @}\n" + "# Its JSON, with quotes, has to fit as well.\n"
    )
    assert_done(interfaces.submit(padded(text, MIB)))
    assert_failed(interfaces.submit(padded(text, MIB + 1)), "limit of 1 MiB")


@pytest.mark.parametrize(
    ("field", "item"), [("volumes", {}), ("secrets", {}), ("command", 0), ("ports", 0), ("tolerations", "")]
)
def test_a_request_of_very_many_small_items_gets_a_short_refusal(interfaces, field, item):
    refused = interfaces.api.post("jobs/", JOB | {field: [item] * 250_000})
    assert (refused.problem, len(refused.body) < 1000) == ((400, "invalid", field), True)


def test_a_file_of_many_items_under_long_keys_takes_little_memory(interfaces):
    text = "".join(f"{{{'k' * 1000}: " for _ in range(30)) + "[" + "a," * 300_000 + "]" + "}" * 30
    assert_failed(interfaces.submit(text), "limit of 1 MiB")  # as JSON


def nested(depth):
    """Returns a job with an unknown field nested this deep. The field is refused only if its depth is not."""
    return json.dumps(JOB | {"deep": "@"}).replace('"@"', "[" * (depth - 1) + "]" * (depth - 1))


def by_alias(depth):
    return f"inner: &inner {'[' * 16}{']' * 16}\nouter: {'[' * (depth - 17)}*inner{']' * (depth - 17)}\n"


def test_nesting_is_32_deep_at_most(interfaces):
    assert interfaces.api.post("jobs/", nested(32).encode()).problem == (400, "invalid", "deep")
    assert interfaces.api.post("jobs/", nested(33).encode()).problem == (400, "too_deep", None)
    for written in (nested, by_alias):
        assert_failed(interfaces.submit(written(32)), "Unknown field")
        assert_failed(interfaces.submit(written(33)), "deeper than the limit of 32")


def test_aliases_count_as_expanded(interfaces):
    def text(copies):
        variables = "".join(f"  V{number}: *long\n" for number in range(copies))
        return f"name: a\ntenant: vision\nimage: b\ngpus: 1\nenv:\n  A: &long {'x' * 100_000}\n{variables}"

    assert_done(interfaces.submit(text(9)))
    assert_failed(interfaces.submit(text(10)), "with its aliases expanded")


def test_a_job_has_4096_workers_at_most(interfaces):
    under, over = GANG | {"workers": 4096}, GANG | {"workers": 4097}
    job = interfaces.api.post("jobs/", under).json["id"]
    eventually(lambda: interfaces.api.get(f"jobs/{job}/").json["state"] == "running", "the gang to run")
    assert interfaces.form("/jobs/new/", under).status == 302
    assert_done(interfaces.submit(json.dumps(under)))

    assert interfaces.api.post("jobs/", over).problem == (400, "invalid", "workers")
    assert interfaces.api.post("jobs/bulk/", {"jobs": [over]}).problem == (400, "invalid", "jobs.0.workers")
    assert interfaces.api.post("sweeps/", {"job": over, "grid": {"A": [1]}}).problem == (400, "invalid", "job.workers")
    assert b"less than or equal to 4096" in interfaces.form("/jobs/new/", over).body
    assert_failed(interfaces.submit(json.dumps(over)), "less than or equal to 4096")


def chain(stem, depth):
    parents = [None, *(f"{stem}{level}" for level in range(1, depth))]
    return [{"name": f"{stem}{n}", "kind": "department", "parent": above} for n, above in enumerate(parents, start=1)]


def test_the_tenant_tree_is_5_deep_at_most(interfaces):
    *under, over = chain("api", 6)
    assert [interfaces.api.post("tenants/", tenant).status for tenant in under] == [201] * 5
    assert interfaces.api.post("tenants/", over).problem == (400, "invalid", "parent")
    assert interfaces.api.patch("tenants/research/", {"parent": "api4"}).problem == (
        400,
        "invalid",
        "parent",
    )  # its teams
    assert interfaces.form("/admin/tenants/new/", over | {"name": "form5", "parent": "api4"}).status == 302
    assert b"5 deep at most" in interfaces.form("/admin/tenants/new/", over).body


@pytest.mark.slow
def test_a_platform_file_has_the_same_limits_on_nesting_and_the_tree(interfaces):
    assert_done(interfaces.apply(json.dumps({"tenants": chain("file", 5)})))
    assert_failed(interfaces.apply(json.dumps({"tenants": chain("file", 6)})), "5 deep at most")
    assert_failed(interfaces.apply(by_alias(32)), "Unknown field")
    assert_failed(interfaces.apply(by_alias(33)), "deeper than the limit of 32")


def test_a_platform_file_past_16_mib_is_refused(interfaces):
    assert_failed(interfaces.apply(padded("# @", 16 * MIB + 1)), "limit of 16 MiB")


@pytest.mark.slow
def test_100_000_jobs_of_a_team_can_wait(interfaces):
    data, api = interfaces.portal.data_dir, interfaces.api
    interfaces.api.post("tenants/", {"name": "patient"})
    interfaces.api.put("tenants/patient/quotas/h100/", {"guaranteed": 0, "limit": 8})
    window = {"cluster": "lab", "ends_at": "2099-01-01T00:00Z", "reason": "So that none starts."}
    assert api.post("maintenance/", window).status == 201
    job = JOB | {"tenant": "patient"}
    first = api.post("jobs/", job).json["id"]
    columns = ", ".join(f'"{name}"' for _, name, *_ in query(data, "PRAGMA table_info(scheduling_job)") if name != "id")
    for count in [5000] * 19 + [4995]:  # in parts, so that the portal's own writes get their turns
        query(
            data,
            f"WITH RECURSIVE copies(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < {count}) "
            f"INSERT INTO scheduling_job ({columns}) SELECT {columns} FROM copies, scheduling_job WHERE id = {first}",
        )

    assert api.post("jobs/bulk/", {"jobs": [job] * 5}).problem == (409, "queue_full", None)
    assert api.post("sweeps/", {"job": job, "grid": {"A": [*range(5)]}}).problem == (409, "queue_full", None)
    assert api.post("jobs/bulk/", {"jobs": [job]}).status == api.post("jobs/", job).status == 201
    assert interfaces.form("/jobs/new/", job).status == 302
    assert_done(interfaces.submit(json.dumps(job)))

    assert api.post("jobs/", job).problem == (409, "queue_full", None)
    assert b"limit of 100,000 waiting jobs" in interfaces.form("/jobs/new/", job).body
    assert_failed(interfaces.submit(json.dumps(job)), "limit of 100,000 waiting jobs")
    assert api.post("jobs/", JOB).status == 201  # another team's

    last_cycle = "SELECT cycled_at FROM scheduling_clusterstatus ORDER BY cluster_id LIMIT 1"
    for _ in range(2):  # the second began after the last job
        eventually(lambda before=query(data, last_cycle): query(data, last_cycle) != before, "a cycle")  # noqa: B008


@contextmanager
def web_process(interfaces, redis_url):
    program = with_rlimits(interfaces.folder, memory_mib=512, cpu_s=60, program=FAIRWAY.with_name("gunicorn"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = ["--bind", f"fd://{listener.fileno()}", "--threads", "4", "--no-control-socket"]
        env = environment(interfaces.portal.data_dir, REDIS_URL=redis_url)
        with subprocess.Popen([program, "portal.wsgi", *options], env=env, pass_fds=[listener.fileno()]) as process:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            listener.close()  # so that a request is refused if the process has died, and does not wait
            try:
                yield HttpApi(url, interfaces.api.token)
            finally:
                process.terminate()


def test_two_web_processes_share_a_tokens_6000_requests_a_minute_through_redis(interfaces):
    with (
        redis_server() as server,
        web_process(interfaces, server.url) as one,
        web_process(interfaces, server.url) as other,
        redis.Redis.from_url(server.url) as store,
    ):
        apis = [one, other]
        for _ in range(3):  # the count begins again with each minute of the clock
            minute = time.time() // 60
            store.flushall()
            assert [api.get("me/").status for api in apis] == [200, 200]
            for counter in store.keys("*requests:*"):
                store.incrby(counter, 5978)  # in place of as many requests
            with ThreadPoolExecutor(8) as threads:
                answers = list(threads.map(lambda api: api.get("me/"), apis * 15))
            if time.time() // 60 == minute:
                break

    assert sorted(answer.status for answer in answers) == [200] * 20 + [429] * 10
    refused = next(answer for answer in answers if answer.status == 429)
    assert "limit of 6,000 requests a minute" in refused.json["detail"]
    assert 1 <= int(refused.headers["Retry-After"]) <= 60
