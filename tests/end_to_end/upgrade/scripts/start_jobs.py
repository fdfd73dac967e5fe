"""Run by the release, and so written in its names: starts jobs on the test control plane, whose kubelet is running.

Prints the id of each job by name, and an admin's token.
"""

import json
import sys
from types import SimpleNamespace

from tests.controlplane.client import Client
from tests.controlplane.fleet import Fleet
from tests.controlplane.portal import NAMESPACE, Portal
from tests.world import SAVES_ON_NOTICE

from portal.celery import app
from scheduling.clusters.kubernetes.launch import Launch
from scheduling.control.backends import backend_for
from scheduling.models import Job

given = json.load(sys.stdin)
app.conf.update(task_always_eager=True, task_eager_propagates=True)
plane = SimpleNamespace(
    kubeconfig=given["kubeconfig"],
    client_for=lambda user: Client(given["url"], given["tokens"][user], given["certificate"]),
)
portal = Portal(Fleet(plane.client_for("admin"), None), plane, given["queueing"])
portal.manage()
portal.fleet.add_claim(NAMESPACE, "checkpoints")

# 32 GPUs, of which vision is guaranteed 8 and speech 16. Only the borrower can make room for speech's guarantee.
running = [
    portal.submit(name="borrower", tier="experiment", workers=2, **SAVES_ON_NOTICE),
    portal.submit(name="finishes", workers=2, gpus=2),
    portal.submit(name="fails", workers=2, gpus=1, retries=1),
    portal.submit(name="cancelled", gpus=1),
]
if given["queueing"] == "kueue":
    portal.create("Job", "by-kubectl", workers=1, gpus=1)
    running.append(portal.adopted("by-kubectl"))
for job in running:
    portal.wait_for(job, Job.State.RUNNING)

Launch._pin = lambda *_: None  # as if the portal had been stopped just before that step
gated = portal.submit(name="gated", workers=2, gpus=1)
of_gated = f"fairway.internal/job={gated.pk}"
portal.tick_until(lambda: portal.client.list("secrets", NAMESPACE, of_gated), "its pods, and then its Secret")
backend_for(portal.cluster).close()
print(json.dumps({"jobs": dict(Job.objects.values_list("name", "pk")), "token": portal.token("admin")}))
