"""The commands that docs/operations.md gives for PostgreSQL and Redis."""

import json
import subprocess
from contextlib import ExitStack, suppress

from tests.api.clients import JOB, HttpApi, fetch
from tests.outside import free_port, program
from tests.serving import FAIRWAY, environment, eventually, fairway
from tests.world import PLATFORM


def test_a_job_runs_to_its_end(postgres_url, tmp_path):
    redis, redis_port, port = program("redis-server"), free_port(), free_port()
    settings = {"DATABASE_URL": postgres_url, "REDIS_URL": f"redis://127.0.0.1:{redis_port}"}
    options = {"env": environment(tmp_path, **settings), "cwd": tmp_path}
    url, celery = f"http://127.0.0.1:{port}", [FAIRWAY.with_name("celery"), "-A", "portal.celery"]

    def is_ready():
        with suppress(ConnectionError):
            return fetch(f"{url}/readyz").status == 200

    migrate = [FAIRWAY.with_name("django-admin"), "migrate", "--settings", "portal.settings"]
    subprocess.run(migrate, check=True, **options)
    with ExitStack() as running:
        for command in (
            [redis, "--bind", "127.0.0.1", "--port", str(redis_port), "--save", ""],
            [FAIRWAY.with_name("gunicorn"), "portal.wsgi", "--bind", f"127.0.0.1:{port}", "--no-control-socket"],
            [*celery, "worker", "--concurrency", "2"],
            [*celery, "beat"],
        ):
            running.callback(running.enter_context(subprocess.Popen(command, **options)).terminate)
        fairway(tmp_path, "admin", "apply", "-", stdin=json.dumps(PLATFORM), env=settings).check_returncode()
        api = HttpApi(url, fairway(tmp_path, "admin", "token", "--tenant", "vision", env=settings).stdout.strip())
        eventually(is_ready, "gunicorn")

        job = api.post("jobs/", JOB | {"command": "sleep 1"}).json
        assert eventually(lambda: api.get(f"jobs/{job['id']}/").json["state"] == "succeeded", "the job to end")
