"""No Docker engine runs in the tests, so the Compose file is held to the chart, whose commands they do run."""

import json
import re

import yaml

from tests.deploy.chart import Rendered
from tests.outside import ROOT


def test_compose_and_the_image_run_the_commands_of_the_chart():
    services = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]
    default = json.loads(re.search(r"^CMD (.*)", (ROOT / "deploy/Dockerfile").read_text(), re.MULTILINE)[1])
    chart = Rendered()

    for component in ("web", "worker", "beat"):
        (container,) = chart.template(component)["spec"]["containers"]
        assert services[component].get("command", default) == container["command"]
