"""A backend together with the means to steer the cluster behind it: four 8-GPU nodes in two racks, and one team."""

from contextlib import suppress
from dataclasses import replace

from scheduling.clusters.base import ClusterUnavailable, Phase
from scheduling.clusters.kubernetes import KubernetesBackend, KubernetesConfig
from tests.controlplane.client import eventually
from tests.controlplane.fleet import RACK_LABEL
from tests.manifests.builders import OWNER, team, tenancy


class Cluster:
    """Calls the backend as the control loop does."""

    def run_of(self, workload):
        return self.backend.observe().runs.get(workload.ref.key)

    def launch_until(self, workload, reached):
        def step():
            run = self.run_of(workload)
            if run and reached(run):
                return run
            assert run is None or run.phase == Phase.PENDING, run
            with suppress(ClusterUnavailable):
                self.backend.launch(workload)
            return None

        return self.wait(step)

    def start(self, workload):
        return self.launch_until(workload, lambda run: run.phase == Phase.RUNNING)

    def wait_for_phase(self, workload, phase):
        return self.wait(lambda: (run := self.run_of(workload)) and run.phase == phase and run)

    def wait_until_gone(self, workload):
        self.wait(lambda: self.run_of(workload) is None)


class RealCluster(Cluster):
    wait = staticmethod(eventually)

    def __init__(self, request, queueing):
        self.fleet = request.getfixturevalue("fleet")
        self.kueue = request.getfixturevalue("kueue") if queueing == "kueue" else None
        self.client, self.kubelet, self.nodes = self.fleet.client, self.fleet.kubelet, self.fleet.nodes
        kubeconfig = request.getfixturevalue("control_plane").kubeconfig
        self.config = KubernetesConfig(OWNER, queueing, kubeconfig, topology_labels=(RACK_LABEL,), external_refresh_s=0)
        self.backend = self.connect()
        assert self.backend.apply_tenancy(tenancy(team("vision"))) == {}
        self.fleet.wait_for_namespace("team-vision")

    def connect(self, **changes):
        """Another backend on the same cluster, as after a restart of the portal."""
        return KubernetesBackend(replace(self.config, **changes))

    def pods(self, workload):
        return self.fleet.pods(workload.ref.namespace, f"fairway.internal/run={workload.ref.key}")

    def finish(self, workload, exit_code):
        for pod in self.pods(workload)[: 1 if exit_code else None]:
            self.kubelet.finish(pod, exit_code)
