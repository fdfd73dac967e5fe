"""A kubelet that runs the pods of one image as local processes, with their own variables, files, signals and logs.

Nothing is isolated. A claim must be mounted at a path that exists here, Fairway's files are put in a folder whose path
replaces their mount's in the command and the variables, and workers find each other on loopback.
"""

import json
import os
import re
import signal
import subprocess
import threading
import time
from base64 import b64decode
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from tests.support.controlplane.client import timestamp
from tests.support.controlplane.kubelet import Kubelet
from tests.support.external import free_port
from tests.support.waiting import eventually

LOCAL_IMAGE = "registry.example.com/local:1"


class ProcessKubelet(Kubelet):
    """Runs the pods of LOCAL_IMAGE as processes. `image_env` is what that image itself sets, such as PATH."""

    def __init__(self, plane, folder, image_env):
        super().__init__(plane)
        self._folder, self._image_env = folder, image_env
        self._containers = {}  # by the pod's UID
        self._ports = defaultdict(free_port)  # by the attempt
        self.cleanup.callback(lambda: [container.close() for container in self._containers.values()])

    def kill(self, pod):
        """Kills the pod's processes, as the kernel does when memory runs out."""
        self._containers[pod["metadata"]["uid"]].kill()

    def reconcile(self):
        super().reconcile()
        for pod in self.informer.list("pods"):
            container = self._containers.get(pod["metadata"]["uid"])
            if container and pod["status"]["phase"] == "Running":
                with self.ignoring_retryable_errors():
                    self._project(pod)
                    if container.exit_code is not None:
                        self._end(pod, container.exit_code)

    def _start(self, pod):
        (spec,) = pod["spec"]["containers"]
        if spec["image"] != LOCAL_IMAGE:
            super()._start(pod)
            return
        if pod["metadata"]["uid"] not in self._containers:
            folders = self._project(pod)

            def localised(text):
                for mount in spec["volumeMounts"]:
                    if mount["name"] in folders:
                        text = text.replace(mount["mountPath"], str(folders[mount["name"]]))
                return text.replace("$$", "$")

            env = {variable["name"]: localised(self._value(pod, variable)) for variable in spec.get("env", ())}
            leader = {
                "MASTER_ADDR": "127.0.0.1",
                "MASTER_PORT": str(self._ports[pod["metadata"]["labels"]["fairway.internal/run"]]),
            }
            env |= leader | {f"PET_{name}": value for name, value in leader.items()}
            self._containers[pod["metadata"]["uid"]] = Container(
                list(map(localised, spec["command"])), self._image_env | env, lambda text: self.write_log(pod, text)
            )
        self._report(pod, "Running", {"running": {"startedAt": timestamp()}})

    def _terminate(self, pod):
        container = self._containers.get(pod["metadata"]["uid"])
        if container is None or pod["status"]["phase"] != "Running":
            super()._terminate(pod)
        else:
            container.stop(pod["metadata"]["deletionGracePeriodSeconds"])

    def _project(self, pod):
        """Brings the pod's projected volumes up to date, and returns their folders by name."""
        folders = {}
        for volume in (volume for volume in pod["spec"]["volumes"] if "projected" in volume):
            folder = folders[volume["name"]] = self._folder / pod["metadata"]["uid"] / volume["name"]
            folder.mkdir(parents=True, exist_ok=True)
            for source in volume["projected"]["sources"]:
                for item in source.get("downwardAPI", {}).get("items", ()):
                    (folder / "..new").write_text(field_of(pod, item["fieldRef"]["fieldPath"]))
                    (folder / "..new").replace(folder / item["path"])
                if "secret" in source and not (folder / "..secret").exists():
                    held = self.client.get("secrets", source["secret"]["name"], pod["metadata"]["namespace"])
                    for name, content in {**held["data"], "..secret": ""}.items():
                        (folder / name).write_bytes(b64decode(content))
                for item in source.get("configMap", {}).get("items", ()):
                    if not (folder / item["path"]).exists():
                        held = self.client.get("configmaps", source["configMap"]["name"], pod["metadata"]["namespace"])
                        (folder / item["path"]).write_text(held["data"][item["key"]])
        return folders

    def _value(self, pod, variable):
        match variable.get("valueFrom"):
            case {"fieldRef": {"fieldPath": path}}:
                return field_of(pod, path)
            case {"secretKeyRef": {"name": name, "key": key}}:
                return self._secret(pod, name, key)
        return variable.get("value", "")

    def _secret(self, pod, name, key):
        secret = eventually(lambda: self.client.get("secrets", name, pod["metadata"]["namespace"]), "its Secret")
        return b64decode(secret["data"][key]).decode()


class Container:
    """A container's process, whose descendants are killed with it."""

    def __init__(self, command, env, write_log):
        self.exit_code = None  # set once its log is complete
        self._kill_at = None
        self._process = subprocess.Popen(
            command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        self._reader = threading.Thread(target=self._follow, args=(write_log,), daemon=True)
        self._reader.start()

    def stop(self, grace_s):
        if self._kill_at is None:
            self._process.terminate()  # only the first process gets it
        self._kill_at = min(self._kill_at or float("inf"), time.monotonic() + grace_s)
        if time.monotonic() >= self._kill_at:
            self.kill()

    def kill(self):
        if self._process.poll() is None:
            for pid in process_tree(self._process.pid):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def close(self):
        self.kill()
        self._reader.join(10)

    def _follow(self, write_log):
        with self._process as process:
            for line in process.stdout:
                write_log(line)
                print(f"[{process.pid}] {line}", end="")  # pytest shows it if the test fails
        self.exit_code = process.returncode if process.returncode >= 0 else 128 - process.returncode


def process_tree(pid):
    """Returns the ids of a process and its descendants.

    torchrun gives each worker a session of its own, so a process group would miss them.
    """
    parents = {}
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parents[int(status.parent.name)] = int(status.read_text().rpartition(")")[2].split()[1])
    members = [pid]
    for member in members:
        members += (child for child, parent in parents.items() if parent == member)
    return members


def field_of(pod, path):
    """Returns the value that the downward API gives for this field path."""
    if path == "metadata.annotations":  # the kubelet quotes each value as Go does, which for ASCII is as JSON does
        return "\n".join(f"{key}={json.dumps(text)}" for key, text in sorted(pod["metadata"]["annotations"].items()))
    kind, key = re.fullmatch(r"metadata\.(labels|annotations)\['(.+)'\]", path).groups()
    return pod["metadata"].get(kind, {}).get(key, "")
