"""The route matrix: a path, a request body and each role's expected status for every route of the URLconf."""

from pathlib import Path

from django.urls import URLResolver

from portal.notifications.actions import add_webhook, allow_host
from portal.notifications.models import Delivery, Notification
from scheduling.actions.fleet.cordons import cordon_nodes
from scheduling.actions.fleet.layouts import request_layout
from scheduling.actions.fleet.maintenance import plan_maintenance
from scheduling.actions.fleet.scale_ups import request_scale_up
from scheduling.actions.jobs.sweeps import submit_sweep
from scheduling.actions.jobs.templates import save_template
from scheduling.engine.autoscaling.requests import ScaleUpRequest
from scheduling.models import GpuFault, Node
from tenants.actions.access.tokens import create_token
from tenants.actions.fleet import save_cluster
from tenants.actions.quotas.requests import request_quota
from tenants.actions.team_requests import request_team
from tenants.actions.tenants import set_quota
from tenants.hardware.mig_layouts import Layout
from tenants.models import AuditEntry, Membership
from tests.support.world import SAVES_ON_NOTICE

PEOPLE = (None, "outsider", "neighbour", "viewer", "member", "lead", "admin")
# A page answers a form that it accepts with a redirect, and an anonymous user with "in": a redirect to sign in.
# The last word of a row names its body.
MATRIX = sorted(Path(__file__).with_name("route_matrix").glob("*.txt"))
MODEL_LABEL = {"model_label": "nvidia.com/gpu.product", "queueing": "native"}
RANKED = {"priority": 7, "grace": "1m", "min_run": "0s"}
MINIMAL_JOB = {"tenant": "vision", "name": "a", "image": "b", "gpus": 1}
BODIES = {
    "cap": {"gpus": 8},
    "cluster": {"name": "edge", "backend": "kubernetes", **MODEL_LABEL},
    "cordon": {"cluster": "lab", "nodes": ["rack-01"], "reason": "A fan."},
    "uncordon": {"cluster": "lab", "nodes": ["rack-01"]},
    "decision": {"decision": "refuse", "note": "No."},
    "described": {"description": "Sees."},
    "email": {"email": "ada@example.com"},
    "exemption": {"reason": "On call."},
    "fleet": {"fleet.model": "H100-80GB", "fleet.nodes": 5, **MODEL_LABEL},
    "hook": {"name": "chat", "url": "https://chat.example.com/a", "secret": "whsec_" + "A" * 32},
    "host": {"host": "chat.example.com"},
    "job": {"tenant": "vision", "name": "a", "image": "b", "gpus": 1, "tier": "training"},
    "jobs": {"jobs": [MINIMAL_JOB]},
    "managed": {"mode": "manage"},
    "layout": {"cluster": "lab", "nodes": ["node-003"], "layout": {"cards": [{}] * 8, "time_slices": 2}},
    "member": {"username": "ada", "role": "lead"},
    "mode": {"mode": "observe"},
    "new-team": {"name": "robots", "reason": "Arms."},
    "move": {"pool": "h100", "gpus": 1, "giver": "speech", "taker": "vision", "running_jobs": "wait"},
    "note": {"note": "No."},
    "person": {"username": "ada"},
    "platform": {"file": "tiers: [{name: nightly, priority: 7}]"},
    "pool": {"name": "l4", "cluster": "spare", "model": "L4"},
    "quota": {"guaranteed": 9, "weight": 1, "budget_window": "7d"},
    "ranked": RANKED,
    "request": {"tenant": "vision", "pool": "h100", "guaranteed": 1, "reason": "More."},
    "saved": {"path": "/ckpt/1"},
    "sized": {"size": 30},
    "sliced": {"node": "node-003", "kind": "time", "replicas": 2, "timeout": "15m"},
    "longer": {"time_limit": "2h"},
    "sweep": {"job": MINIMAL_JOB, "grid": {"LR": ["1"]}},
    "sweep_cap": {"max_running": 2},
    "swept": {**MINIMAL_JOB, "grid": "LR=1"},
    "template": {"job": MINIMAL_JOB, "shared": True},
    "tenant": {"name": "robots", "kind": "team"},
    "tier": {"name": "nightly", **RANKED},
    "token": {"name": "ci"},
    "window": {"cluster": "lab", "starts_at": "2099-01-01T00:00Z", "ends_at": "2099-01-02T00:00Z", "reason": "Power."},
}


def read_matrix(ids):
    """Yields each row of the matrix as its method, its path, the status by user, and a valid body.

    `ids` fill the placeholders in the paths.
    """
    for table in MATRIX:
        for line in table.read_text().splitlines()[1:]:
            method, path, *cells = line.format(**ids).split()
            body = cells[len(PEOPLE) :]
            yield method, path, dict(zip(PEOPLE, cells, strict=False)), BODIES[body[0]] if body else {}


def list_url_patterns(resolver, prefix=""):
    """Yields the pattern of every route under the resolver."""
    for entry in resolver.url_patterns:
        route = prefix + str(entry.pattern).removeprefix("^")
        yield from list_url_patterns(entry, route) if isinstance(entry, URLResolver) else [route]


def create_route_objects(world):
    """Creates one object of each kind that the matrix's paths name, and returns their ids by placeholder."""
    job = world.submit(**SAVES_ON_NOTICE)
    world.run_for(5)
    vision, lead = world.tenant("vision"), world.actor("lead")
    set_quota(vision, world.pool(), {"weight": 2}, actor=world.actor("admin"))
    spare = {"name": "spare", "backend": "simulated", "fleet": [{"model": "L4", "nodes": 1}]}
    save_cluster(None, spare, actor=world.actor("admin"))
    *_, cut_node, last_node = world.pool().cluster.nodes.all()
    host = allow_host(BODIES["host"], actor=world.actor("admin"))
    webhook = add_webhook(vision, BODIES["hook"], actor=lead)
    return {
        "host": host.pk,
        "webhook": webhook.pk,
        "delivery": Delivery.objects.create(webhook=webhook, due_at=job.submitted_at).pk,
        "notification": (
            notification := Notification.objects.create(user=world.user("member"), tenant=vision, path="/")
        ).pk,
        "summary": notification.uid,
        "cut_node": cut_node.pk,
        "layout": request_layout([last_node], Layout.time_sliced(8, 2), actor=world.actor("admin")).pk,
        "job": job.pk,
        "sweep": submit_sweep(BODIES["sweep"], actor=world.actor("member"))[0].pk,
        "template": save_template(BODIES["template"], actor=world.actor("member"))[0].pk,
        "limited": world.submit(gpus=1, time_limit="1h", lease="1h").pk,
        "entry": AuditEntry.objects.filter(action="quota.update", tenant=vision).first().pk,
        "fault": GpuFault.objects.create(node=Node.objects.last(), gpu="GPU-1", xid=79, seen_at=job.submitted_at).pk,
        "scale_up": request_scale_up(job, world.pool(), ScaleUpRequest(job.pk, "h100", 1), 8, job.submitted_at).pk,
        "request": request_quota(vision, {"pool": "h100", "guaranteed": 1, "reason": "More."}, actor=lead).pk,
        "token": create_token(vision, {"name": "ci"}, actor=lead)[0].pk,
        "own_token": create_token(world.user("member"), {"name": "laptop"}, actor=world.actor("member"))[0].pk,
        "cordon": cordon_nodes(BODIES["cordon"] | {"nodes": [last_node.name]}, actor=world.actor("admin"))[0].pk,
        "window": plan_maintenance(BODIES["window"], actor=world.actor("admin")).pk,
        "person": world.user("member").pk,
        "team_request": request_team({"name": "arms", "reason": "Six."}, actor=world.actor("outsider")).pk,
        "membership": Membership.objects.get(user__username="viewer").pk,
    }
