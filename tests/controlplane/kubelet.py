"""A fake kubelet for every Node: bound pods run at once, and deleted pods end at once, unless a test says otherwise."""

from tests.controlplane.client import STRATEGIC_MERGE, is_true, timestamp
from tests.controlplane.controller import Controller


class Kubelet(Controller):
    def __init__(self, client):
        super().__init__(client)
        self.exit_code_on_sigterm = 143
        self.unpullable_images = set()
        self._held = set()

    def finish(self, pod, exit_code=0, reason=None):
        with self.lock:
            self._end(pod, exit_code, reason)

    def hold(self, *pods):
        """Once deleted, these pods stay terminating until they are released."""
        self._held |= {pod["metadata"]["uid"] for pod in pods}

    def release(self, *pods):
        self._held -= {pod["metadata"]["uid"] for pod in pods}

    def set_ready(self, node, ready):
        """The pods of a node that is not ready stay as they are."""
        conditions = [{"type": "Ready", "status": "True" if ready else "Unknown"}]
        with self.lock:
            self.client.patch("nodes", {"metadata": {"name": node}}, {"status": {"conditions": conditions}}, "status")

    def reconcile(self):
        ready = {node["metadata"]["name"] for node in self.client.list("nodes") if is_true(node, "Ready")}
        for pod in self.client.list("pods"):
            if pod["spec"].get("nodeName") not in ready:
                continue
            if "deletionTimestamp" in pod["metadata"]:
                self._terminate(pod)
            elif pod["status"]["phase"] == "Pending":
                self._start(pod)

    def _start(self, pod):
        if pod["spec"]["containers"][0]["image"] in self.unpullable_images:
            self._report(pod, "Pending", {"waiting": {"reason": "ImagePullBackOff", "message": "no such image"}})
        else:
            self._report(pod, "Running", {"running": {"startedAt": timestamp()}})

    def _terminate(self, pod):
        if pod["metadata"]["uid"] in self._held:
            return
        if pod["status"]["phase"] in ("Pending", "Running"):
            self._end(pod, self.exit_code_on_sigterm)
        if pod["metadata"].get("deletionGracePeriodSeconds"):
            self.client.delete("pods", pod, gracePeriodSeconds=0)

    def _end(self, pod, exit_code, reason=None):
        reason = reason or ("Error" if exit_code else "Completed")
        state = {"terminated": {"exitCode": exit_code, "reason": reason, "finishedAt": timestamp()}}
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
        self.client.patch("pods", pod, {"status": status}, "status", STRATEGIC_MERGE)
