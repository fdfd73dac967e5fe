"""Compares the Compose file with the chart, whose commands the tests do run. No Docker engine runs in the tests."""

import json
import re

import yaml

from tests.support.deploy.chart import Rendered
from tests.support.external import ROOT

SERVICES = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]


def test_compose_and_the_image_run_the_commands_of_the_chart():
    default = json.loads(re.search(r"^CMD (.*)", (ROOT / "deploy/Dockerfile").read_text(), re.MULTILINE)[1])
    chart = Rendered()

    for component in ("web", "worker", "beat"):
        (container,) = chart.template(component)["spec"]["containers"]
        assert SERVICES[component].get("command", default) == container["command"]


def test_each_of_the_portals_settings_can_be_set_in_the_env_file():
    source = "".join(path.read_text() for path in (ROOT / "portal").rglob("*.py") if "cli" not in path.parts[-3:])
    read = set(re.findall(r'"(FAIRWAY_\w+)"', source))
    read |= {f"FAIRWAY_{name}" for name in re.findall(r'\bread\("([A-Z_]+)"\)', source)}  # the mail server's
    paths = {"FAIRWAY_DATA_DIR", "FAIRWAY_PULSE_FILE"}  # the image can write only to /tmp

    for component in ("web", "worker", "beat", "migrate"):
        passed = {name for name, value in SERVICES[component]["environment"].items() if f"${{{name}:" in value}
        assert read - paths - passed == set()


def test_the_health_check_is_answered_whatever_hosts_are_allowed():
    web = SERVICES["web"]
    host = re.search(r"http://([^:]+)", web["healthcheck"]["test"][-1])[1]

    assert web["environment"]["FAIRWAY_ALLOWED_HOSTS"].endswith(f",{host}}}")
