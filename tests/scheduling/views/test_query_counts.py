"""No page makes more queries for 1,000 rows than for 10. The rows are copies of some that the real actions made."""

from copy import copy

import pytest
from django.core.cache import cache
from django.db import connection
from django.test.utils import CaptureQueriesContext

from portal.notifications.models import AllowedHost, Delivery, Notification, Webhook
from scheduling.control.telemetry.sampling import sample_cluster
from scheduling.models import Attempt, GpuUse, Job, JobTemplate, LayoutChange, LayoutStep, Maintenance, Node, Sweep
from tenants.actions.access.tokens import create_token
from tenants.actions.fleet import save_tier
from tenants.actions.quotas.requests import approve_request, request_quota
from tenants.actor import COMMAND_LINE
from tenants.models import AuditEntry, Cluster, Grant, Quota, QuotaRequest, TeamRequest, Tenant, Token, User
from tests.support.external import ROOT
from tests.support.routes import create_route_objects

LISTED = ROOT / "tests/support/route_matrix/pages.txt"
LISTS = (
    "/ /accounts/ /audit/ /jobs/ /jobs/templates/ /sweeps/ /sweeps/{sweep}/ /teams/ /requests/ /notifications/ "
    "/usage/ /usage/jobs/ /waits/ /waits/jobs/ /teams/vision/ /teams/vision/queue/ /teams/vision/grants/ "
    "/teams/vision/people/ /teams/vision/webhooks/ /admin/fleet/ /admin/map/lab/ /admin/people/ /admin/gpu-use/ "
    "/admin/fairness/ /admin/fairness/stops/ /admin/layouts/ /admin/notifications/"
)


def copies(row, numbers, **changes):
    """Stores copies of a row. Each change is a pattern for the copy's number, or a list with a value for each copy."""
    made = [copy(row) for _ in numbers]
    for index, (number, one) in enumerate(zip(numbers, made, strict=True)):
        one.pk, one._state.adding = None, True
        for field, change in changes.items():
            setattr(one, field, change.format(number) if isinstance(change, str) else change[index])
    return type(row).objects.bulk_create(made)


def live_a_little(world):
    """Adds a grant, a reclaim and readings. Returns the job that was stopped."""
    asked = {"pool": "h100", "limit": 1, "reason": "More."}
    approve_request(request_quota(world.tenant("vision"), asked, actor=world.actor("lead")), {}, actor=COMMAND_LINE)
    create_token(world.user("admin"), {"name": "laptop"}, actor=COMMAND_LINE)
    save_tier(None, {"name": "quick", "priority": 50, "grace": "1s", "min_run": "0s"}, actor=COMMAND_LINE)
    stopped = world.submit(tier="quick")
    world.run_for(10, step=5)
    world.submit("neighbour")
    world.run_for(20, step=5)
    sample_cluster(world.pool().cluster)
    return stopped


def grow(world, stopped, numbers):
    vision, admin = world.tenant("vision"), world.user("admin")

    def more(rows, **changes):
        return copies(rows.defer(None).earliest("pk"), numbers, **changes)

    people = more(User.objects.filter(username="member"), username="person{}", folded_name="person{}")
    more(vision.memberships, user=people)
    teams = more(Tenant.objects.filter(name="speech"), name="team{}", namespace="team-{}")
    more(Quota.objects, tenant=teams, guaranteed=[0] * len(teams), limit=[0] * len(teams))
    more(Grant.objects, request=more(QuotaRequest.objects.filter(state="approved")))
    more(QuotaRequest.objects.filter(state="pending"), tenant=teams, requester=people)
    more(vision.tokens, key="team{}")
    more(Token.objects.filter(user=admin), key="own{}")
    more(JobTemplate.objects, name="template{}", owner=people)
    over = {"state": "cancelled", "finished_at": [world.clock.now] * len(teams)}
    more(Job.objects.exclude(sweep=None), sweep=more(Sweep.objects, owner=people), tenant=teams, **over)
    more(Job.objects.exclude(sweep=None), **over)
    nodes = more(Node.objects.filter(cluster__name="lab"), name="copy-{}")
    running = more(Job.objects.filter(state="running", tenant=vision), owner=people)
    live = more(Attempt.objects.live(), job=running, nodes=[[node.name] for node in nodes])
    more(GpuUse.objects, attempt=live)
    waiting = more(Job.objects.filter(pk=stopped.pk))
    more(stopped.attempts, job=waiting, stopped_for=running)
    more(LayoutStep.objects, change=more(LayoutChange.objects))
    more(AllowedHost.objects, origin="https://chat{}.example.com")
    more(Delivery.objects, webhook=more(Webhook.objects))
    more(Notification.objects, user=[admin] * len(teams), tenant=teams)
    more(AuditEntry.objects.filter(action="quota.create"), tenant=teams)
    more(TeamRequest.objects, name="asked{}", requester=people)
    more(Maintenance.objects, cluster=[Cluster.objects.get(name="spare")] * len(teams))


@pytest.mark.slow
def test_a_thousand_rows_take_no_more_queries_than_ten(world, visit, monkeypatch):
    monkeypatch.setattr(
        "scheduling.engine.explain.estimates.MAX_ESTIMATE_STEPS", 0
    )  # the engine is slow at this size, and pure
    # The cache rereads changed rows in batches, and the rows added below would fill two.
    monkeypatch.setattr("scheduling.snapshot.cache.IDS_PER_QUERY", 10_000)
    ids, admin = create_route_objects(world), visit("admin").client
    stopped = live_a_little(world)
    rows = [line.format(**ids).split() for line in LISTED.read_text().splitlines()]
    urls = [url for method, url, *cells in rows if method == "GET" and cells[6] == "200"]
    urls = [url for url in urls if not url.endswith("/export/")]  # a download reads all its rows, in batches

    def measure(url):
        cache.clear()
        connection.queries_log.clear()
        with CaptureQueriesContext(connection) as queries:
            response = admin.get(url)
            size = len(response.getvalue())
        assert response.status_code == 200, url
        return len(queries), size

    grow(world, stopped, range(10))
    few = {url: measure(url) for url in urls}
    grow(world, stopped, range(10, 1000))
    if connection.vendor == "postgresql":  # as autovacuum would have, had the rows been committed
        connection.cursor().execute("ANALYZE")
    many = {url: measure(url) for url in urls}
    assert {url: (few[url][0], many[url][0]) for url in urls if many[url][0] > few[url][0]} == {}
    assert [url for url in LISTS.format(**ids).split() if many[url][1] == few[url][1]] == [], "these show none"
