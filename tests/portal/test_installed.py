"""The product as a user installs it, away from the checkout.

Its dependencies come from this environment, so only the build backend is fetched.
"""

import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.api_client import fetch
from tests.support.external import ROOT, missing, program
from tests.support.serving import environment, serve

pytestmark = pytest.mark.slow
TRACE = {
    "nodes.csv": "node,gpu_model,gpus,block,rack\nn1,gpu,8,b1,r1\n",
    "tenants.csv": "tenant,guaranteed_gpus\nvision,8\n",
    "jobs.csv": "job,tenant,tier,submit_s,duration_s,workers,gpus_per_worker\nj1,vision,training,0,60,1,8\n",
}


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(*args):
    return run(sys.executable, "-m", "pip", *args)


@pytest.fixture(scope="module")
def from_disk(tmp_path_factory):
    """Options with which pip builds the project without an index."""
    wheels = tmp_path_factory.mktemp("backend")
    try:
        pip("download", "--retries", 1, "--timeout", 20, "--dest", wheels, "hatchling")
    except AssertionError:
        missing("the build backend cannot be fetched from the package index")
    return ["--no-deps", "--no-index", "--find-links", wheels]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository of the files as they are now, committed or not."""
    git, copy = program("git"), tmp_path_factory.mktemp("repository")
    if not (ROOT / ".git").exists():
        missing("this is not a git checkout")
    for name in run(git, "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "All"]):
        run(git, *command, cwd=copy)
    return copy


@pytest.fixture(scope="module", params=["wheel", pytest.param("git", marks=pytest.mark.slow)])
def fairway(request, repository, from_disk, tmp_path_factory):
    """The installed command."""
    home = tmp_path_factory.mktemp(request.param)
    source = f"git+{repository.as_uri()}"
    if request.param == "wheel":
        pip("wheel", *from_disk, "--wheel-dir", home, repository)
        [source] = home.glob("*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", home / "venv")
    pip("--python", home / "venv/bin/python", "install", "--no-compile", *from_disk, source)
    # A folder named in a .pth file has its own .pth files ignored, so the checkout stays out of reach.
    [packages] = home.glob("venv/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert str(ROOT) not in run(home / "venv/bin/python", "-I", "-c", "import sys; print(*sys.path)").split()
    return home / "venv/bin/fairway"


def test_the_demo_is_served_with_its_templates_and_static_files(fairway, tmp_path):
    with serve(tmp_path, "--demo", program=fairway) as portal:
        assert re.search(r"Sign in as +Password +Role\n +admin +\S+", portal.output)
        page = fetch(portal.url + fetch(portal.url + "/").headers["Location"])
        assets = re.findall(r'"(/static/[^"]+)"', page.body.decode())

        assert page.status == 200
        assert {".css", ".js"} <= {Path(asset).suffix for asset in assets}
        assert {fetch(portal.url + asset).status for asset in assets} == {200}
        assert "Traceback" not in portal.output


def test_a_trace_is_replayed(fairway, tmp_path):
    for name, content in TRACE.items():
        (tmp_path / name).write_text(content)
    run(fairway, "simulate", ".", "--out", "replay", cwd=tmp_path, env=environment(tmp_path / "data"))

    assert (tmp_path / "replay/attempts.csv").read_text().splitlines()[1].startswith("j1,0")
    assert not (tmp_path / "data").exists()  # it needs no portal
