"""A pytest plugin: a real Kubernetes control plane, with fake Nodes under it."""

import os

import pytest

from tests.controlplane.fleet import Fleet, sweep
from tests.controlplane.kubelet import Kubelet
from tests.controlplane.kueue import Kueue
from tests.controlplane.operators import Operators
from tests.controlplane.plane import running_control_plane
from tests.controlplane.real_kueue import real_kueue
from tests.controlplane.volcano import Volcano


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    with running_control_plane(tmp_path_factory.mktemp("control-plane")) as plane:
        yield plane


@pytest.fixture
def make_kubelet():
    return Kubelet


@pytest.fixture
def fleet(control_plane, make_kubelet):
    """A clean cluster of four 8-GPU nodes in two racks, with a kubelet that the test can steer."""
    client = control_plane.client
    try:
        with make_kubelet(control_plane) as kubelet:
            fleet = Fleet(client, kubelet)
            fleet.add_nodes(4)
            yield fleet
    finally:
        sweep(client)


@pytest.fixture
def kueue(control_plane, fleet):
    """Kueue's controller, running: the binary that FAIRWAY_TEST_KUEUE names, or else the stand-in."""
    executable = os.environ.get("FAIRWAY_TEST_KUEUE")
    with real_kueue(control_plane, executable) if executable else Kueue(control_plane) as controller:
        yield controller


@pytest.fixture
def operators(control_plane, fleet):
    """The stand-ins for the operators of JobSets, PyTorchJobs and RayJobs, running."""
    with Operators(control_plane) as controller:
        yield controller


@pytest.fixture
def volcano(control_plane, fleet):
    """The stand-in for Volcano's scheduler and for its webhook on Queues, running."""
    with Volcano(control_plane) as controller:
        yield controller
