"""The portal on the test control plane, driven through its actions and Celery tasks."""

from base64 import b64decode

import pytest

from scheduling import tasks
from scheduling.actions.attempts.checkpoints import actor_for_attempt, report_checkpoint
from scheduling.control import backends
from scheduling.control.backends import get_backend
from scheduling.models import Attempt, ClusterStatus, Job
from tenants.actions.fleet import save_cluster
from tenants.actions.tenants import save_tenant
from tenants.actor import COMMAND_LINE
from tenants.models import Cluster
from tests.support.controlplane.fleet import RACK_LABEL, environment
from tests.support.controlplane.kubectl import PLURALS, manifest
from tests.support.waiting import eventually
from tests.support.world import PLATFORM, World

NAMESPACE = "team-vision"


def with_queueing(*queueings):
    """Parametrizes a test's `portal` by queueing: "native", "kueue" or "volcano"."""
    return pytest.mark.parametrize("queueing", queueings)


class Portal(World):
    """A `World` on the test control plane. Fairway holds only the chart's rights for this queueing."""

    def __init__(self, fleet, plane, queueing, **settings):
        cluster = {
            "name": "lab",
            "backend": "kubernetes",
            "mode": "observe",
            "queueing": queueing,
            "kubeconfig": plane.kubeconfig,
            "context": queueing,
            "topology": [{"level": "rack", "label": RACK_LABEL}],
            **settings,
        }
        super().__init__(platform={**PLATFORM, "clusters": [cluster]})
        self.fleet, self.client, self.kubelet = fleet, fleet.client, fleet.kubelet
        self.kubectl = plane.client_for("tenant")  # a person in vision's group

    @property
    def cluster(self):
        return Cluster.objects.get()

    def set_mode(self, mode):
        save_cluster(self.cluster, {"mode": mode}, actor=COMMAND_LINE)

    def manage(self):
        self.set_mode("manage")
        for team in ("vision", "speech"):
            self.tick_until(lambda name=f"team-{team}": self.fleet.is_open(name), f"the namespace of {team}")

    def change(self, team, **fields):
        save_tenant(self.tenant(team), fields, actor=COMMAND_LINE)

    def repair(self):
        """Makes the next cycle reconcile the teams' namespaces and queues, which it otherwise does once a minute."""
        ClusterStatus.objects.update(tenancy_due_at=None)

    def restart_worker(self):
        """Discards the backend with its watches and caches, as a restart of the worker would."""
        get_backend(self.cluster).close()
        backends._kubernetes.cache_clear()

    def tick(self):
        tasks.cycle.delay(self.cluster.pk)

    def tick_until(self, check, what):
        return eventually(lambda: self.tick() or check(), what)

    def wait_for(self, job, state):
        self.tick_until(lambda: job.refresh_from_db() or job.state == state, f"{job} to be {state}")

    def pods(self, job):
        return self.fleet.pods(job.tenant.namespace, f"fairway.internal/job={job.pk}")

    def finish(self, job):
        for pod in self.pods(job):
            self.kubelet.finish(pod)
        self.wait_for(job, Job.State.SUCCEEDED)

    def create(self, kind, name, **shape):
        """Creates a job in vision's namespace, as a team member would with kubectl."""
        return self.kubectl.create(PLURALS[kind], manifest(kind, name, NAMESPACE, **shape))

    def adopted(self, name):
        return self.tick_until(Job.objects.filter(name=name).first, f"{name} to be adopted")

    def report_from(self, pod, checkpoint):
        """Reports a checkpoint as the pod's program would, using only the token that the pod was given."""
        reference = environment(pod)["FAIRWAY_TOKEN"]["secretKeyRef"]
        secret = self.client.get("secrets", reference["name"], pod["metadata"]["namespace"])
        attempt = Attempt.objects.for_token(b64decode(secret["data"][reference["key"]]).decode())
        report_checkpoint(attempt, checkpoint, actor=actor_for_attempt(attempt))


@pytest.fixture
def queueing():
    return "native"


@pytest.fixture
def unmanaged(request, queueing, transactional_db, control_plane, fleet, eager_tasks):
    """A portal that observes the cluster, and does not manage it yet."""
    if queueing != "native":
        request.getfixturevalue(queueing)
    made = Portal(fleet, control_plane, queueing)
    yield made
    get_backend(made.cluster).close()


@pytest.fixture
def portal(unmanaged):
    """A portal that manages the cluster, and has created the teams' namespaces."""
    unmanaged.manage()
    return unmanaged
