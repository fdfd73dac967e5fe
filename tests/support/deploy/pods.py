"""Runs one of the chart's pods as a kubelet would, with this environment's programs in place of the image."""

import os
import re
import secrets
import subprocess
from pathlib import Path

from tests.support.api_client import fetch
from tests.support.serving import FAIRWAY, environment
from tests.support.waiting import TIMEOUT_S

POD_IP = "10.1.2.3"  # only ever a Host header


def new_secret(database_url="", redis_url=""):
    return {"DATABASE_URL": database_url, "REDIS_URL": redis_url, "FAIRWAY_SECRET_KEY": secrets.token_hex(32)}


class Pod:
    """One pod of the chart, as a local process. `folder` stands for its /tmp."""

    def __init__(self, template, secret, folder):
        (self.container,) = template["spec"]["containers"]
        self.folder, self.log, self.process = folder, folder / "log", None
        self.working_folder = folder / "root"
        self.working_folder.mkdir(parents=True)
        variables = {}
        for variable in self.container["env"]:
            variables[variable["name"]] = self._value(variable, secret, variables)
        self.env = environment(folder, **variables) | {
            "PATH": f"{FAIRWAY.parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONUNBUFFERED": "1",
        }
        self.pulse = Path(self.env["FAIRWAY_PULSE_FILE"])

    def _value(self, variable, secret, earlier):
        match variable:
            case {"valueFrom": {"secretKeyRef": {"key": key}}}:
                return secret[key]
            case {"valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}:
                return POD_IP
        value = re.sub(r"\$\((\w+)\)", lambda found: earlier.get(found[1], found[0]), variable["value"])
        return str(self.folder / value.removeprefix("/tmp/")) if value.startswith("/tmp/") else value

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.container["command"], env=self.env, cwd=self.working_folder, stdout=log, stderr=log
            )
        return self.process

    def run(self, *command, stdin=None):
        """Runs a command in the pod's environment, as `kubectl exec` does."""
        options = {"env": self.env, "cwd": self.working_folder, "timeout": TIMEOUT_S}
        return subprocess.run(command, input=stdin, capture_output=True, text=True, **options)

    def passes(self, kind):
        """Returns whether the probe of this kind passes.

        Unlike a kubelet, it does not count a redirect as a success.
        """
        probe = self.container[f"{kind}Probe"]
        if "exec" in probe:
            return self.run(*probe["exec"]["command"]).returncode == 0
        try:
            return self.get(probe["httpGet"]["path"], probe["httpGet"]["port"]).status == 200
        except ConnectionError:
            return False

    def get(self, path, port_name="http"):
        """Fetches a path by the pod's own address, bypassing the proxy."""
        (port,) = (each["containerPort"] for each in self.container["ports"] if each["name"] == port_name)
        return fetch(f"http://127.0.0.1:{port}{path}", headers={"Host": f"{POD_IP}:{port}"})
