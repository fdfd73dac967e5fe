"""The fake kubelet, with a stand-in for the program in each pod. A job's `env` says how its program behaves."""

import time
from base64 import b64decode
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException

import urllib3

from tests.end_to_end.chaos.history import PREFIX, RANK
from tests.support.api_client import HttpApi
from tests.support.controlplane.client import STRATEGIC_MERGE, ApiError, is_true
from tests.support.controlplane.fleet import environment
from tests.support.controlplane.kubelet import Kubelet

RUN, NOTICE = f"{PREFIX}run", f"{PREFIX}notice"
DISRUPTED = {"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}]}


class ProgramKubelet(Kubelet):
    """Simulates a collective program, whose workers hang while any is missing. Half a gang so never ends by itself."""

    def __init__(self, plane):
        super().__init__(plane)
        self.finishes_at_once = False  # every program then finishes at once
        self.saves = set()  # the paths of the checkpoints that the portal has acknowledged
        self._began, self._signalled, self._reported = {}, {}, set()
        self._reporting = self.cleanup.enter_context(ThreadPoolExecutor(2))

    def reconcile(self):
        super().reconcile()
        ready = {node["metadata"]["name"] for node in self.informer.list("nodes") if is_true(node, "Ready")}
        working, ranks = defaultdict(list), defaultdict(set)
        for pod in self.informer.list("pods"):
            labels, phase = pod["metadata"]["labels"], pod["status"]["phase"]
            works = (
                phase == "Running" and "deletionTimestamp" not in pod["metadata"] and pod["spec"]["nodeName"] in ready
            )
            if works:
                working[labels[RUN]].append(pod)
            if works or phase == "Succeeded":
                ranks[labels[RUN]].add(labels[RANK])
        for run, pods in working.items():
            for pod in pods if len(ranks[run]) == int(environment(pods[0])["NNODES"]) else ():
                with self.ignoring_retryable_errors():
                    self._work(pod, time.monotonic() - self._began.setdefault(run, time.monotonic()))

    def disrupt(self, pod):
        """Sets the pod's DisruptionTarget condition, as Kubernetes does before it evicts one."""
        self.client.patch("pods", pod, {"status": DISRUPTED}, "status", STRATEGIC_MERGE)

    def _work(self, pod, worked_s):
        env = environment(pod)
        is_leader, length_s = pod["metadata"]["labels"][RANK] == "0", float(env["WORK_SECONDS"])
        if worked_s >= length_s or self.finishes_at_once:
            fails = int(env["FAIRWAY_ATTEMPT"]) <= int(env["FAILING_ATTEMPTS"]) and not self.finishes_at_once
            if is_leader or not fails:
                self._end(pod, int(fails))
        elif is_leader and "FAIRWAY_CHECKPOINT_DIR" in env:
            if NOTICE in pod["metadata"].get("annotations", {}):
                self._save(pod, "on-notice")
            elif worked_s >= length_s / 2:
                self._save(pod, "halfway")

    def _terminate(self, pod):
        since = self._signalled.setdefault(pod["metadata"]["uid"], time.monotonic())
        if pod["status"]["phase"] != "Running" or time.monotonic() - since >= float(environment(pod)["EXIT_SECONDS"]):
            super()._terminate(pod)

    def _save(self, pod, name):
        path = f"{environment(pod)['FAIRWAY_CHECKPOINT_DIR']}/{pod['metadata']['labels'][RUN]}-{name}"
        if path not in self._reported:
            self._reported.add(path)
            self._reporting.submit(self._report_save, pod, path)

    def _report_save(self, pod, path):
        """Reports a checkpoint with only what the pod was given. In an outage the report is lost."""
        env = environment(pod)
        reference = env["FAIRWAY_TOKEN"]["secretKeyRef"]
        with suppress(OSError, HTTPException, ApiError, urllib3.exceptions.HTTPError):
            if secret := self.client.get("secrets", reference["name"], pod["metadata"]["namespace"]):
                portal = HttpApi(env["FAIRWAY_URL"], b64decode(secret["data"][reference["key"]]).decode())
                if portal.post(f"jobs/{env['FAIRWAY_JOB_ID']}/checkpoints/", {"path": path}).status < 300:
                    self.saves.add(path)
