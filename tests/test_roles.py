"""Who may do what: every route of the URLconf, with every method, as each kind of person.

The things in the paths are vision's. The job is member's, the request is lead's, and the token is the team's.
"""

import json
from http.cookies import SimpleCookie
from urllib.parse import urlencode

from django.db import connection, transaction
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.urls import URLResolver, get_resolver, resolve

from scheduling.actions.layouts import request_layout
from scheduling.actions.maintenance import plan_maintenance
from scheduling.actions.scale_ups import request_scale_up
from scheduling.engine.growth import Ask
from scheduling.models import GpuFault, Node
from tenants.actions.fleet import save_cluster
from tenants.actions.people import create_token
from tenants.actions.requests import request_quota
from tenants.layouts import Layout
from tenants.models import Membership
from tests.world import SAVES_ON_NOTICE

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
FORM = "application/x-www-form-urlencoded"
REFUSED = ("in", "401", "404", "405")
PEOPLE = (None, "outsider", "neighbour", "viewer", "member", "lead", "admin")
# A page answers a form that it accepts with a redirect, and a stranger with "in": a redirect to the sign-in page.
# The last word of a row names its body.
MATRIX = """
                                                    nobody outsider neighbour viewer member lead admin
GET    /                                            in     200      200       200    200    200  200
GET    /accounts/                                   in     200      200       200    200    200  200
GET    /accounts/login/                             200    200      200       200    200    200  200
POST   /accounts/login/                             200    200      200       200    200    200  200
POST   /accounts/logout/                            in     in       in        in     in     in   in
GET    /accounts/password/                          in     200      200       200    200    200  200
POST   /accounts/password/                          in     200      200       200    200    200  200
GET    /accounts/tokens/new/                        in     200      200       200    200    200  200
POST   /accounts/tokens/new/                        in     200      200       200    200    200  200   token
POST   /tokens/{token}/revoke/                      in     404      404       404    404    302  302
GET    /jobs/                                       in     200      200       200    200    200  200
GET    /jobs/new/                                   in     403      200       403    200    200  200
POST   /jobs/new/                                   in     403      404       403    302    302  302   job
POST   /jobs/check/                                 in     403      404       403    200    200  200   job
GET    /jobs/{job}/                                 in     404      404       200    200    200  200
POST   /jobs/{job}/cancel/                          in     404      404       403    302    302  302
GET    /jobs/{job}/exemption/                       in     404      404       403    403    403  200
POST   /jobs/{job}/exemption/                       in     404      404       403    403    403  302   exemption
POST   /jobs/{job}/exemption/end/                   in     404      404       403    403    403  302
GET    /teams/                                      in     200      200       200    200    200  200
GET    /teams/vision/                               in     404      404       200    200    200  200
GET    /teams/vision/edit/                          in     404      404       403    403    403  200
POST   /teams/vision/edit/                          in     404      404       403    403    403  302   described
POST   /teams/vision/remove/                        in     404      404       403    403    403  302
GET    /teams/vision/quotas/h100/                   in     404      404       403    403    403  200
POST   /teams/vision/quotas/h100/                   in     404      404       403    403    403  302   quota
POST   /teams/vision/quotas/h100/remove/            in     404      404       403    403    403  302
GET    /teams/vision/requests/new/                  in     404      404       403    403    200  200
POST   /teams/vision/requests/new/                  in     404      404       403    403    302  302   request
GET    /teams/vision/members/                       in     404      404       403    403    200  200
POST   /teams/vision/members/                       in     404      404       403    403    302  302   member
POST   /teams/vision/members/{membership}/remove/   in     404      404       403    403    302  302
GET    /teams/vision/tokens/new/                    in     404      404       403    403    200  200
POST   /teams/vision/tokens/new/                    in     404      404       403    403    200  200   token
GET    /requests/                                   in     200      200       200    200    200  200
GET    /requests/{request}/                         in     404      404       200    200    200  200
POST   /requests/{request}/                         in     404      404       403    403    403  302   decision
POST   /requests/{request}/withdraw/                in     404      404       403    403    302  302
GET    /usage/                                      in     200      200       200    200    200  200
GET    /waits/                                      in     200      200       200    200    200  200
GET    /audit/                                      in     200      200       200    200    200  200
GET    /admin/fleet/                                in     403      403       403    403    403  200
GET    /admin/clusters/new/                         in     403      403       403    403    403  200
POST   /admin/clusters/new/                         in     403      403       403    403    403  302   cluster
GET    /admin/clusters/lab/                         in     403      403       403    403    403  200
POST   /admin/clusters/lab/check/                   in     403      403       403    403    403  302
POST   /admin/clusters/lab/import/                  in     403      403       403    403    403  302
POST   /admin/clusters/lab/mode/                    in     403      403       403    403    403  302   mode
GET    /admin/clusters/lab/edit/                    in     403      403       403    403    403  200
POST   /admin/clusters/lab/edit/                    in     403      403       403    403    403  302   fleet
GET    /admin/pools/new/                            in     403      403       403    403    403  200
POST   /admin/pools/new/                            in     403      403       403    403    403  302   pool
GET    /admin/pools/h100/edit/                      in     403      403       403    403    403  200
POST   /admin/pools/h100/edit/                      in     403      403       403    403    403  302   sized
GET    /admin/tiers/new/                            in     403      403       403    403    403  200
POST   /admin/tiers/new/                            in     403      403       403    403    403  302   tier
GET    /admin/tiers/training/edit/                  in     403      403       403    403    403  200
POST   /admin/tiers/training/edit/                  in     403      403       403    403    403  302   ranked
GET    /admin/tenants/new/                          in     403      403       403    403    403  200
POST   /admin/tenants/new/                          in     403      403       403    403    403  302   tenant
GET    /admin/maintenance/new/                      in     403      403       403    403    403  200
POST   /admin/maintenance/new/                      in     403      403       403    403    403  302   window
POST   /admin/maintenance/{window}/end/             in     403      403       403    403    403  302
GET    /admin/gpu-use/                              in     403      403       403    403    403  200
POST   /admin/gpu-faults/{fault}/clear/             in     403      403       403    403    403  302
GET    /admin/layouts/                              in     403      403       403    403    403  200
GET    /admin/layouts/nodes/{cut_node}/             in     403      403       403    403    403  200
POST   /admin/layouts/nodes/{cut_node}/             in     403      403       403    403    403  302   sliced
POST   /admin/layouts/nodes/{cut_node}/reopen/      in     403      403       403    403    403  302
GET    /admin/layouts/changes/{recut}/              in     403      403       403    403    403  200
POST   /admin/layouts/changes/{recut}/retry/        in     403      403       403    403    403  409
POST   /admin/layouts/changes/{recut}/cancel/       in     403      403       403    403    403  302
GET    /admin/people/                               in     403      403       403    403    403  200
GET    /admin/people/password/                      in     403      403       403    403    403  200
POST   /admin/people/password/                      in     403      403       403    403    403  200   member
GET    /healthz                                     200    200      200       200    200    200  200
GET    /readyz                                      200    200      200       200    200    200  200
GET    /metrics                                     200    200      200       200    200    200  200
GET    /api/v1/schema/                              200    200      200       200    200    200  200
GET    /api/v1/nowhere/                             404    404      404       404    404    404  404
GET    /api/v1/me/                                  401    200      200       200    200    200  200
GET    /api/v1/clusters/                            401    200      200       200    200    200  200
POST   /api/v1/clusters/                            401    403      403       403    403    403  201   cluster
GET    /api/v1/clusters/lab/                        401    200      200       200    200    200  200
PATCH  /api/v1/clusters/lab/                        401    403      403       403    403    403  200
GET    /api/v1/pools/                               401    200      200       200    200    200  200
POST   /api/v1/pools/                               401    403      403       403    403    403  201   pool
GET    /api/v1/pools/h100/                          401    200      200       200    200    200  200
PATCH  /api/v1/pools/h100/                          401    403      403       403    403    403  200   sized
GET    /api/v1/tiers/                               401    200      200       200    200    200  200
POST   /api/v1/tiers/                               401    403      403       403    403    403  201   tier
GET    /api/v1/tiers/training/                      401    200      200       200    200    200  200
PATCH  /api/v1/tiers/training/                      401    403      403       403    403    403  200   ranked
GET    /api/v1/tenants/                             401    200      200       200    200    200  200
POST   /api/v1/tenants/                             401    403      403       403    403    403  201   tenant
GET    /api/v1/tenants/vision/                      401    404      404       200    200    200  200
PATCH  /api/v1/tenants/vision/                      401    404      404       403    403    403  200   described
POST   /api/v1/tenants/vision/remove/               401    404      404       403    403    403  204
GET    /api/v1/tenants/vision/quotas/               401    404      404       200    200    200  200
GET    /api/v1/tenants/vision/quotas/h100/          401    404      404       200    200    200  200
PUT    /api/v1/tenants/vision/quotas/h100/          401    404      404       403    403    403  200   quota
PATCH  /api/v1/tenants/vision/quotas/h100/          401    404      404       403    403    403  200   quota
DELETE /api/v1/tenants/vision/quotas/h100/          401    404      404       403    403    403  204
GET    /api/v1/tenants/vision/members/              401    404      404       200    200    200  200
POST   /api/v1/tenants/vision/members/              401    404      404       403    403    200  200   member
GET    /api/v1/tenants/vision/members/viewer/       401    404      404       200    200    200  200
DELETE /api/v1/tenants/vision/members/viewer/       401    404      404       403    403    204  204
GET    /api/v1/tenants/vision/tokens/               401    404      404       403    403    200  200
POST   /api/v1/tenants/vision/tokens/               401    404      404       403    403    201  201   token
GET    /api/v1/tenants/vision/tokens/{token}/       401    404      404       403    403    200  200
DELETE /api/v1/tenants/vision/tokens/{token}/       401    404      404       403    403    204  204
GET    /api/v1/quotas/                              401    200      200       200    200    200  200
GET    /api/v1/quota-requests/                      401    200      200       200    200    200  200
POST   /api/v1/quota-requests/                      401    404      404       403    403    201  201   request
GET    /api/v1/quota-requests/{request}/            401    404      404       200    200    200  200
POST   /api/v1/quota-requests/{request}/approve/    401    404      404       403    403    403  200
POST   /api/v1/quota-requests/{request}/refuse/     401    404      404       403    403    403  200   note
POST   /api/v1/quota-requests/{request}/withdraw/   401    404      404       403    403    200  200
GET    /api/v1/maintenance/                         401    200      200       200    200    200  200
POST   /api/v1/maintenance/                         401    403      403       403    403    403  201   window
GET    /api/v1/maintenance/{window}/                401    200      200       200    200    200  200
DELETE /api/v1/maintenance/{window}/                401    403      403       403    403    403  204
GET    /api/v1/layouts/                             401    403      403       403    403    403  200
GET    /api/v1/layouts/{cut_node}/                  401    403      403       403    403    403  200
GET    /api/v1/layouts/{cut_node}/mixes/            401    403      403       403    403    403  200
POST   /api/v1/layouts/{cut_node}/reopen/           401    403      403       403    403    403  200
GET    /api/v1/layout-recommendations/              401    403      403       403    403    403  200
GET    /api/v1/layout-changes/                      401    403      403       403    403    403  200
POST   /api/v1/layout-changes/                      401    403      403       403    403    403  201   layout
GET    /api/v1/layout-changes/{recut}/              401    403      403       403    403    403  200
POST   /api/v1/layout-changes/{recut}/retry/        401    403      403       403    403    403  409
POST   /api/v1/layout-changes/{recut}/cancel/       401    403      403       403    403    403  200
GET    /api/v1/scale-ups/                           401    200      200       200    200    200  200
GET    /api/v1/scale-ups/{scale_up}/                401    404      404       200    200    200  200
GET    /api/v1/jobs/                                401    200      200       200    200    200  200
POST   /api/v1/jobs/                                401    403      404       403    201    201  201   job
POST   /api/v1/jobs/?dry_run=true                   401    403      404       403    200    200  200   job
GET    /api/v1/jobs/{job}/                          401    404      404       200    200    200  200
POST   /api/v1/jobs/{job}/cancel/                   401    404      404       403    200    200  200
GET    /api/v1/jobs/{job}/logs/                     401    404      404       200    200    200  200
GET    /api/v1/jobs/{job}/notice/                   401    404      404       403    200    200  200
POST   /api/v1/jobs/{job}/checkpoints/              401    404      404       403    201    201  201   saved
POST   /api/v1/jobs/{job}/restored/                 401    404      404       403    204    204  204
PUT    /api/v1/jobs/{job}/exemption/                401    404      404       403    403    403  204   exemption
DELETE /api/v1/jobs/{job}/exemption/                401    404      404       403    403    403  204
GET    /api/v1/gpu-use/                             401    200      200       200    200    200  200
GET    /api/v1/gpu-use/jobs/                        401    200      200       200    200    200  200
GET    /api/v1/gpu-use/nodes/                       401    403      403       403    403    403  200
GET    /api/v1/gpu-faults/                          401    403      403       403    403    403  200
POST   /api/v1/gpu-faults/{fault}/clear/            401    403      403       403    403    403  204
GET    /api/v1/usage/                               401    200      200       200    200    200  200
GET    /api/v1/waits/                               401    200      200       200    200    200  200
GET    /api/v1/audit/                               401    200      200       200    200    200  200
"""
MODEL_LABEL = {"model_label": "nvidia.com/gpu.product", "queueing": "native"}
RANKED = {"priority": 7, "grace": "1m", "min_run": "0s"}
BODIES = {
    "cluster": {"name": "edge", "backend": "kubernetes", **MODEL_LABEL},
    "decision": {"decision": "refuse", "note": "No."},
    "described": {"description": "Sees."},
    "exemption": {"reason": "On call."},
    "fleet": {"fleet.model": "H100-80GB", "fleet.nodes": 5, **MODEL_LABEL},
    "job": {"tenant": "vision", "name": "a", "image": "b", "gpus": 1, "tier": "training"},
    "layout": {"cluster": "lab", "nodes": ["node-003"], "layout": {"cards": [{}] * 8, "time_slices": 2}},
    "member": {"username": "ada", "role": "lead"},
    "mode": {"mode": "observe"},
    "note": {"note": "No."},
    "pool": {"name": "l4", "cluster": "spare", "model": "L4"},
    "quota": {"guaranteed": 9, "weight": 1, "budget_window": "7d"},
    "ranked": RANKED,
    "request": {"tenant": "vision", "pool": "h100", "guaranteed": 1, "reason": "More."},
    "saved": {"path": "/ckpt/1"},
    "sized": {"size": 30},
    "sliced": {"node": "node-003", "kind": "time", "replicas": 2, "minutes": 15},
    "tenant": {"name": "robots", "kind": "team"},
    "tier": {"name": "nightly", **RANKED},
    "token": {"name": "ci"},
    "window": {"cluster": "lab", "starts_at": "2099-01-01T00:00Z", "ends_at": "2099-01-02T00:00Z", "reason": "Power."},
}


def routes(resolver, prefix=""):
    for entry in resolver.url_patterns:
        route = prefix + str(entry.pattern).removeprefix("^")
        yield from routes(entry, route) if isinstance(entry, URLResolver) else [route]


def furnish(world):
    """The ids that the paths name."""
    job = world.submit(**SAVES_ON_NOTICE)
    world.run_for(5)
    vision, lead = world.tenant("vision"), world.actor("lead")
    spare = {"name": "spare", "backend": "simulated", "fleet": [{"model": "L4", "nodes": 1}]}
    save_cluster(None, spare, actor=world.actor("admin"))
    *_, cut_node, last_node = world.pool().cluster.nodes.all()
    return {
        "cut_node": cut_node.pk,
        "recut": request_layout([last_node], Layout.time_sliced(8, 2), actor=world.actor("admin")).pk,
        "job": job.pk,
        "fault": GpuFault.objects.create(node=Node.objects.last(), gpu="GPU-1", xid=79, seen_at=job.submitted_at).pk,
        "scale_up": request_scale_up(job, world.pool(), Ask(job.pk, "h100", 1), 8, job.submitted_at).pk,
        "request": request_quota(vision, {"pool": "h100", "guaranteed": 1, "reason": "More."}, actor=lead).pk,
        "token": create_token(vision, {"name": "ci"}, actor=lead)[0].pk,
        "window": plan_maintenance(BODIES["window"], actor=world.actor("admin")).pk,
        "membership": Membership.objects.get(user__username="viewer").pk,
    }


class Caller:
    """Uses a session for pages and a token for the API. Whatever a call changes is undone."""

    def __init__(self, world, username):
        self.browser, self.program = Client(), Client()
        if username:
            self.browser.force_login(world.user(username))
            self.program = Client(headers={"Authorization": f"Bearer {world.token(username)}"})
        self.cookies = {name: cookie.value for name, cookie in self.browser.cookies.items()}

    def status(self, method, path, body=None):
        self.browser.cookies = SimpleCookie(self.cookies)
        with transaction.atomic(), CaptureQueriesContext(connection) as queries:
            if path.startswith("/api/"):
                response = self.program.generic(method, path, json.dumps(body or {}), "application/json")
            else:
                response = self.browser.generic(method, path, urlencode(body or {}), FORM)
            statements = [query["sql"] for query in queries]
            transaction.set_rollback(True)
        writes = [sql for sql in statements if sql.startswith(("INSERT", "UPDATE", "DELETE"))]
        if method == "GET":
            assert [sql for sql in writes if "last_used_at" not in sql] == [], f"GET {path} wrote"
        return "in" if response.get("Location", "").startswith("/accounts/login/") else str(response.status_code)


def test_every_route_answers_each_role_as_the_matrix_says(world):
    rows = [line.split() for line in MATRIX.format(**furnish(world)).strip().splitlines()[1:]]
    callers = [Caller(world, username) for username in PEOPLE]

    route_of = {path: resolve(path.partition("?")[0]).route for _, path, *_ in rows}
    assert set(routes(get_resolver())) - set(route_of.values()) == set(), "these routes are not in the matrix"

    expected, answered = {}, {}
    for method, path, *cells in rows:
        statuses, body = cells[: len(PEOPLE)], cells[len(PEOPLE) :]
        expected[method, path] = statuses
        answered[method, path] = [caller.status(method, path, body and BODIES[body[0]]) for caller in callers]
    assert [(*call, *statuses) for call, statuses in answered.items() if statuses != expected[call]] == []

    listed = {(method, route_of[path]) for method, path in expected}
    unlisted = [(method, path) for path in route_of for method in METHODS if (method, route_of[path]) not in listed]
    taken = {call for call in unlisted for caller in (callers[0], callers[-1]) if caller.status(*call) not in REFUSED}
    assert taken == set(), "these methods are not in the matrix"
