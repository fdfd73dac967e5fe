"""The chart, rendered by the real Helm."""

import json
import subprocess

import yaml

from tests.outside import ROOT, program

CHART = ROOT / "deploy/chart"
NAMESPACE = "fairway"


def helm(*args, values=None):
    command = [program("helm"), *args, "--namespace", NAMESPACE, "--values", "-"]
    return subprocess.run(command, input=json.dumps(values or {}), capture_output=True, text=True)


class Rendered:
    def __init__(self, values=None):
        done = helm("template", "fairway", CHART, values=values)
        assert done.returncode == 0, done.stderr
        self.objects = list(filter(None, yaml.safe_load_all(done.stdout)))

    def all(self, kind):
        return [found for found in self.objects if found["kind"] == kind]

    def one(self, kind):
        (found,) = self.all(kind)
        return found
