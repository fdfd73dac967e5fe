"""Jobs from submission until their pods are bound, on the real control plane, beside the same Jobs created directly.

Four clients send 300 jobs of one GPU from four teams to 100 nodes, in bulk requests of 25, and the cluster's
`launch_rate` is lifted. Four clients then create as many Jobs that each run a copy of one of Fairway's own pods, with
no node chosen. Under `kueue` those go through a ClusterQueue too, one with no admission check. Each way starts
on an empty cluster. It needs FAIRWAY_TEST_KUEUE to measure `kueue`, since a stand-in's speed would say nothing.

All is run twice: with the rate limits that the Job controller and kube-scheduler ship with, and with 200 requests a
second, at which the processors that every program here shares are the limit.
"""

import os
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path
from statistics import median

from tests.benchmarks.scale.direct_jobs import DirectJobs
from tests.benchmarks.scale.figures import Figure
from tests.benchmarks.scale.stack import stack
from tests.support.controlplane.fleet import MODEL, RACK_LABEL, Fleet
from tests.support.controlplane.kubelet import Kubelet
from tests.support.controlplane.plane import LIFTED_LIMITS, running_control_plane
from tests.support.controlplane.real_kueue import real_kueue
from tests.support.waiting import eventually

JOBS, ONE_BY_ONE, NODES, CLIENTS, IN_A_REQUEST = 300, 11, 100, 4, 25
TEAMS = [f"t{number}" for number in range(CLIENTS)]
LIMITS = {"stock limits": {}, "limits lifted": LIFTED_LIMITS}
JOB = {"name": "train", "image": "registry.example.com/train:1", "gpus": 1, "cpu": 1, "memory": "1Gi"}
QUIET_S, TIMEOUT_S = 1.37, 600  # the first is no multiple of the beat's tick


class Bindings:
    """Counts the pods that have been given a node."""

    def __init__(self, plane):
        self.informer, self.changed = plane.informer, threading.Event()

    def time(self, act, more):
        """Calls `act`, and returns the seconds until `more` further pods are bound."""
        with self.informer.waking(self.changed, ["pods"]):
            wanted, began = self._count() + more, time.perf_counter()
            act()
            while self._count() < wanted:
                assert time.perf_counter() < began + TIMEOUT_S, "some pods were never bound"
                time.sleep(0.01 if more == 1 else 0.05)
            return time.perf_counter() - began

    def _count(self):
        return sum("nodeName" in pod["spec"] for pod in self.informer.list("pods"))


@contextmanager
def cluster(queueing, limits):
    with tempfile.TemporaryDirectory(prefix="fairway-bench-") as folder, ExitStack() as running:
        plane = running.enter_context(running_control_plane(Path(folder), limits))
        fleet = Fleet(plane.client, running.enter_context(Kubelet(plane)))
        fleet.add_nodes(NODES, nodes_per_rack=4)
        if queueing == "kueue":
            running.enter_context(real_kueue(plane, os.environ["FAIRWAY_TEST_KUEUE"]))
        yield plane, fleet


def platform(plane, queueing):
    lab = {"name": "lab", "backend": "kubernetes", "mode": "manage", "queueing": queueing, "launch_rate": 1000}
    lab |= {"kubeconfig": plane.kubeconfig, "context": queueing, "topology": [{"level": "rack", "label": RACK_LABEL}]}
    quotas = {"h100": {"guaranteed": NODES * 8 // len(TEAMS)}}
    return {
        "clusters": [lab],
        "pools": [{"name": "h100", "cluster": "lab", "model": MODEL}],
        "tenants": [{"name": team, "quotas": quotas} for team in TEAMS],
    }


def through_fairway(queueing, limits, each):
    """Returns the seconds for the bulk of jobs, the seconds for each job sent alone, and a pod that Fairway made."""
    with cluster(queueing, limits) as (plane, fleet), stack() as portal, ThreadPoolExecutor(CLIENTS) as clients:
        portal.apply(platform(plane, queueing))
        portal.start()
        callers, bindings = list(portal.callers().values()), Bindings(plane)
        for team in TEAMS:
            eventually(lambda name=f"team-{team}": fleet.is_open(name), "a namespace")

        def submit(caller, count=1):
            for first in range(0, count, IN_A_REQUEST):
                answer = caller.post("jobs/bulk/", {"jobs": [JOB] * min(IN_A_REQUEST, count - first)})
                assert answer.status == 201, answer.body

        bindings.time(lambda: list(clients.map(submit, callers)), len(callers))  # until the queues are open
        alone = []
        for _ in range(ONE_BY_ONE):
            time.sleep(QUIET_S)
            alone.append(bindings.time(lambda: submit(callers[0]), 1))
        seconds = bindings.time(lambda: list(clients.map(submit, callers, [each] * CLIENTS)), each * CLIENTS)
        return seconds, alone, plane.client.list("pods", f"team-{TEAMS[0]}")[0]


def directly(queueing, limits, each, model):
    """Returns the seconds until copies of the pod `model` are bound, when created as plain Jobs."""
    with cluster(queueing, limits) as (plane, fleet), ThreadPoolExecutor(CLIENTS) as clients:
        makers = [DirectJobs(plane, fleet, f"team-{team}", model, queueing) for team in TEAMS]
        bindings = Bindings(plane)
        bindings.time(lambda: list(clients.map(lambda maker: maker.create(1), makers)), CLIENTS)
        return bindings.time(lambda: list(clients.map(lambda maker: maker.create(each), makers)), each * CLIENTS)


def measure(size):
    each = round(JOBS * size / CLIENTS)
    queueings = ("native", "kueue") if os.environ.get("FAIRWAY_TEST_KUEUE") else ("native",)
    if "kueue" not in queueings:
        print("kueue is not measured: FAIRWAY_TEST_KUEUE does not name Kueue's binary.", file=sys.stderr)
    for queueing, (setting, limits) in product(queueings, LIMITS.items()):
        case = f"{queueing}, {setting}"
        seconds, alone, model = through_fairway(queueing, limits, each)
        direct_s = directly(queueing, limits, each, model)
        yield Figure(f"{case}: through Fairway", each * CLIENTS / seconds, "jobs/s")
        yield Figure(f"{case}: created directly", each * CLIENTS / direct_s, "jobs/s")
        yield Figure(f"{case}: the one over the other", direct_s / seconds, "", at_least=0.7)
        yield Figure(f"{case}: when idle, p50", median(alone), "s", at_most=1.5)
