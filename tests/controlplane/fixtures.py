"""A pytest plugin: a real Kubernetes control plane, with fake Nodes under it."""

import pytest

from tests.controlplane.fleet import Fleet, sweep
from tests.controlplane.kubelet import Kubelet
from tests.controlplane.kueue import Kueue
from tests.controlplane.plane import running_control_plane


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    with running_control_plane(tmp_path_factory.mktemp("control-plane")) as plane:
        yield plane


@pytest.fixture
def fleet(control_plane):
    """A clean cluster of four 8-GPU nodes in two racks, with a kubelet that the test can steer."""
    client = control_plane.client
    try:
        with Kubelet(client) as kubelet:
            fleet = Fleet(client, kubelet)
            fleet.add_nodes(4)
            yield fleet
    finally:
        sweep(client)


@pytest.fixture
def kueue(fleet):
    """The stand-in for Kueue's controller, running."""
    with Kueue(fleet.client) as controller:
        yield controller
