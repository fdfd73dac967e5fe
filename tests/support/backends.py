"""Each backend with controls for its cluster, which has four 8-GPU nodes in two racks and one team."""

from contextlib import nullcontext, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from scheduling.clusters.base import ClusterUnavailable, Phase
from scheduling.clusters.kubernetes.backend import KubernetesBackend
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.simulated.backend import SimulatedBackend, build_fleet_nodes, read_environment
from tests.support.builders.desired_state import OWNER, team, tenancy
from tests.support.controlplane.fleet import MODEL, RACK_LABEL
from tests.support.waiting import eventually

RUNTIME = timedelta(hours=1)


def exiting_with(code):
    """Returns the environment of a program that exits with this code once the test calls `finish`."""
    return {"SIMULATED_RUNTIME": f"{RUNTIME.seconds}s", "SIMULATED_EXIT_CODE": str(code)}


class Cluster:
    """Calls a backend as the control cycle does. Subclasses supply the backend and a way to wait."""

    def run_of(self, workload):
        """Returns the workload's run as it is now, bypassing the backend's cache."""
        observation = self.backend.observe()
        return self.backend.recheck(workload.ref) if observation.may_lag else observation.runs.get(workload.ref.key)

    def seen(self, workload):
        """Returns the workload's run as last observed, which may be slightly stale."""
        return self.backend.observe().runs.get(workload.ref.key)

    def launch_until(self, workload, reached):
        def step():
            run = self.seen(workload)
            if run and reached(run):
                return run
            if run and run.phase != Phase.PENDING:
                run = self.run_of(workload)
                assert run.phase == Phase.PENDING or reached(run), run
            with suppress(ClusterUnavailable):
                self.backend.launch(workload)
            return None

        return self.wait(step)

    def start(self, workload):
        return self.launch_until(workload, lambda run: run.phase == Phase.RUNNING)

    def wait_for_phase(self, workload, phase):
        return self.wait(lambda: (run := self.seen(workload)) and run.phase == phase and run)

    def wait_until_gone(self, workload):
        self.wait(lambda: self.seen(workload) is None and self.run_of(workload) is None)


class RealCluster(Cluster):
    wait = staticmethod(eventually)

    def __init__(self, request, queueing, watch=False):
        """Connects with only the rights that the chart grants for this queueing."""
        self.request, self.plane = request, request.getfixturevalue("control_plane")
        self.fleet = request.getfixturevalue("fleet")
        self.controller = None if queueing == "native" else request.getfixturevalue(queueing)
        self.client, self.kubelet, self.nodes = self.fleet.client, self.fleet.kubelet, self.fleet.nodes
        self.config = KubernetesConfig(OWNER, queueing, self.plane.kubeconfig, queueing, (RACK_LABEL,), watch=watch)
        self.backend = self.connect()
        assert self.backend.apply_tenancy(tenancy(team("vision"))) == {}
        self.fleet.wait_for_namespace("team-vision")
        eventually(self.is_observable)

    def connect(self, **changes):
        """Returns another backend on the same cluster, as after a restart of the portal."""
        backend = KubernetesBackend(replace(self.config, **changes))
        self.request.addfinalizer(backend.close)
        return backend

    def is_observable(self):
        with suppress(ClusterUnavailable):
            return self.backend.observe()

    def pods(self, workload):
        return self.fleet.pods(workload.ref.namespace, f"fairway.internal/run={workload.ref.key}")

    def say(self, workload, text):
        self.kubelet.write_log(self.pods(workload)[0], text)

    def finish(self, workload):
        exit_code = int(read_environment(workload)["SIMULATED_EXIT_CODE"])
        for pod in self.pods(workload)[: 1 if exit_code else len(workload.nodes)]:
            self.kubelet.finish(pod, exit_code)


class MemoryStore(dict):
    def read(self):
        return self

    def edit(self):
        return nullcontext(self)


class SimulatedCluster(Cluster):
    def __init__(self):
        self.now = datetime(2030, 1, 1, tzinfo=UTC)
        group = {"model": MODEL, "nodes": 4, "gpus": 8, "nodes_per_rack": 2, "racks_per_block": 2}
        self.backend = SimulatedBackend(
            build_fleet_nodes([group], ["example.com/rack"]), MemoryStore(), lambda: self.now
        )
        self.nodes = [node.name for node in self.backend.nodes]

    def wait(self, check):
        for _ in range(60):
            if result := check():
                return result
            self.now += timedelta(seconds=1)
        raise AssertionError("Gave up waiting after a simulated minute")

    def say(self, workload, text):
        """Does nothing, since a simulated program writes its own log."""

    def finish(self, workload):
        self.now += RUNTIME


NAMESPACE = "team-vision"
any_queueing = pytest.mark.parametrize("cluster", ["native", "kueue", "volcano"], indirect=True)


def bindings(pods):
    """Returns the node that each pod is bound to."""
    return tuple(pod["spec"].get("nodeName") for pod in pods)
