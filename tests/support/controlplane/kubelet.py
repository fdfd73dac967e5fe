"""A fake kubelet for every Node: bound pods run at once, and deleted pods end at once, unless a test says otherwise."""

import re
from collections import defaultdict
from datetime import UTC, datetime

from tests.support.controlplane.client import STRATEGIC_MERGE, is_true, timestamp
from tests.support.controlplane.controller import Controller

BACKING_OFF = {"waiting": {"reason": "ImagePullBackOff", "message": "no such image"}}


class Kubelet(Controller):
    watches = ("nodes", "pods")

    def __init__(self, plane):
        super().__init__(plane)
        self.exit_code_on_sigterm = 143
        self.unpullable_images = set()
        self.endpoint = {  # for a Node's status: where the API server asks for logs
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": plane.server.server_port}},
        }
        self._held = set()
        self._logs = defaultdict(list)  # lines, each with the time at which it began
        plane.server.routes["containerLogs"] = self._serve_log

    def write_log(self, pod, text, container=None):
        """Appends to the log of a container, by default the first."""
        lines = self._logs[pod["metadata"]["uid"], container or pod["spec"]["containers"][0]["name"]]
        for part in re.findall(r"[^\n]*\n|[^\n]+", text):
            if lines and not lines[-1][1].endswith("\n"):
                lines[-1][1] += part
            else:
                lines.append([f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}000Z ", part])

    def finish(self, pod, exit_code=0, reason=None, message=None):
        with self.lock:
            self._end({**pod, "metadata": {**pod["metadata"], "resourceVersion": None}}, exit_code, reason, message)

    def hold(self, *pods):
        """Keeps these pods terminating, once they are deleted, until `release` is called."""
        self._held |= {pod["metadata"]["uid"] for pod in pods}

    def release(self, *pods):
        self._held -= {pod["metadata"]["uid"] for pod in pods}
        self.wake.set()

    def set_ready(self, node, ready):
        """Sets a node's Ready condition. The pods of a node that is not ready stay as they are."""
        conditions = [{"type": "Ready", "status": "True" if ready else "Unknown", "lastTransitionTime": timestamp()}]
        with self.lock:
            patch = {"status": {"conditions": conditions}}
            self.informer.note("nodes", self.client.patch("nodes", {"metadata": {"name": node}}, patch, "status"))

    def reconcile(self):
        ready = {node["metadata"]["name"] for node in self.informer.list("nodes") if is_true(node, "Ready")}
        for pod in self.informer.list("pods"):
            if pod["spec"].get("nodeName") not in ready:
                continue
            with self.ignoring_retryable_errors():
                if "deletionTimestamp" in pod["metadata"]:
                    self._terminate(pod)
                elif pod["status"]["phase"] == "Pending":
                    self._start(pod)

    def _start(self, pod):
        if self.unpullable_images.isdisjoint(container["image"] for container in pod["spec"]["containers"]):
            self._report(pod, "Running", {"running": {"startedAt": timestamp()}})
        elif "containerStatuses" not in pod["status"]:
            self._report(pod, "Pending", BACKING_OFF)

    def _terminate(self, pod):
        if pod["metadata"]["uid"] in self._held:
            return
        if pod["status"]["phase"] in ("Pending", "Running"):
            self._end(pod, self.exit_code_on_sigterm)
        # Like the real one it asks again: an API server that dies mid-deletion leaves a pod with no grace.
        if pod["metadata"].get("deletionGracePeriodSeconds") or not pod["metadata"].get("finalizers"):
            self.delete("pods", pod, gracePeriodSeconds=0)

    def _end(self, pod, exit_code, reason=None, message=None):
        reason = reason or ("Error" if exit_code else "Completed")
        state = {"terminated": {"exitCode": exit_code, "reason": reason, "message": message, "finishedAt": timestamp()}}
        self._report(pod, "Failed" if exit_code else "Succeeded", state)

    def _report(self, pod, phase, state):
        ready = phase == "Running"
        status = {
            "phase": phase,
            "conditions": [{"type": "Ready", "status": str(ready)}],
            "containerStatuses": [
                {"name": container["name"], "image": container["image"], "ready": ready, "state": state}
                for container in pod["spec"]["containers"]
            ],
        }
        self.patch("pods", pod, {"status": status}, "status", STRATEGIC_MERGE)

    def _serve_log(self, parts, query, _body):
        namespace, name, container = parts
        pod = self.client.get("pods", name, namespace)
        if pod is None:
            return 404, f'pod "{name}" does not exist'
        if pod["status"]["phase"] == "Pending":
            return 400, f'container "{container}" in pod "{name}" is waiting to start'
        stamped = query.get("timestamps") == "true"
        lines = [(stamp * stamped + line).encode() for stamp, line in self._logs[pod["metadata"]["uid"], container]]
        first = max(0, len(lines) - int(query.get("tailLines", len(lines))))
        log = b"".join(lines[first:])
        return 200, log[: int(query.get("limitBytes", len(log)))]  # so the limit cuts off the newest lines
