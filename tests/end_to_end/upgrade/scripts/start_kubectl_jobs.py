"""Run by the release: leaves jobs made with kubectl running, half launched and waiting. Prints as `start_jobs` does."""

import json
import sys
from types import SimpleNamespace

from scheduling.clusters.kubernetes.adoption import AdoptedLaunch
from tests.controlplane.client import Client
from tests.controlplane.fleet import Fleet
from tests.controlplane.portal import Portal

from portal.celery import app
from scheduling.control.backends import backend_for
from scheduling.models import Job

given = json.load(sys.stdin)
app.conf.update(task_always_eager=True, task_eager_propagates=True)
plane = SimpleNamespace(
    kubeconfig=given["kubeconfig"],
    client_for=lambda user: Client(given["url"], given["tokens"][user], given["certificate"]),
)
portal = Portal(Fleet(plane.client_for("admin"), None), plane, "kueue")
portal.manage()

portal.create("PyTorchJob", "running", workers=2, gpus=8)
portal.wait_for(portal.adopted("running"), Job.State.RUNNING)

AdoptedLaunch._answer = lambda *_: ""  # as if the portal had been stopped just before that step
portal.create("RayJob", "launching", workers=2, gpus=8)
portal.wait_for(portal.adopted("launching"), Job.State.STARTING)
for name, kind in (("first", "RayJob"), ("second", "Job")):
    portal.create(kind, name, workers=2, gpus=8)
    portal.adopted(name)
backend_for(portal.cluster).close()
print(json.dumps({"jobs": dict(Job.objects.values_list("name", "pk")), "token": portal.token("admin")}))
