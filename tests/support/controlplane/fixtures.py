"""Fixtures for a real Kubernetes control plane with fake Nodes. The root conftest loads this module as a plugin."""

import os
from contextlib import ExitStack

import pytest

from tests.support.controlplane.fleet import Fleet, clean_cluster
from tests.support.controlplane.kubelet import Kubelet
from tests.support.controlplane.kueue import Kueue
from tests.support.controlplane.operators import OPERATOR_PLURALS, Operators
from tests.support.controlplane.plane import running_control_plane
from tests.support.controlplane.real_kueue import FRAMEWORKS, real_kueue
from tests.support.controlplane.real_operators import real_operators, running_operator
from tests.support.controlplane.volcano import Volcano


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
        clean_cluster(client)


@pytest.fixture
def excluded_resources():
    """Kueue's `excludeResourcePrefixes`."""
    return ()


@pytest.fixture
def kueue_frameworks():
    """The real Kueue's integrations."""
    return FRAMEWORKS


@pytest.fixture
def kueue(control_plane, fleet, excluded_resources, kueue_frameworks):
    """Kueue's controller, running: the binary that FAIRWAY_TEST_KUEUE names, or else the stand-in."""
    executable = os.environ.get("FAIRWAY_TEST_KUEUE")
    real = real_kueue(
        control_plane, executable, kueue_frameworks, resources={"excludeResourcePrefixes": excluded_resources}
    )
    with real if executable else Kueue(control_plane, excluded_resources) as controller:
        yield controller


@pytest.fixture
def operators(control_plane, fleet):
    """The stand-ins for all operators, running."""
    with Operators(control_plane, OPERATOR_PLURALS) as controller:
        yield controller


@pytest.fixture
def start_operators(control_plane, fleet):
    """Starts the operators of the given kinds: each binary that has a setting, and stand-ins for the rest."""
    with ExitStack() as stack:

        def start(*kinds):
            real = real_operators()
            for kind in filter(real.__contains__, kinds):
                stack.enter_context(running_operator(control_plane, real[kind]))
            stack.enter_context(Operators(control_plane, [kind for kind in kinds if kind not in real]))

        yield start


@pytest.fixture
def volcano(control_plane, fleet):
    """The stand-in for Volcano's scheduler and for its webhook on Queues, running."""
    with Volcano(control_plane) as controller:
        yield controller
