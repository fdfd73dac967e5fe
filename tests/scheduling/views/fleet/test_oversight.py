"""An admin's alerts, the isolation page, and the form that adds a team."""

import re

import pytest

from scheduling.models import Attempt, Node
from tenants.actions.quotas.requests import request_quota
from tenants.forms.fleet import ClusterForm, PoolForm, TierForm
from tenants.forms.tenant import TenantForm
from tenants.models import AuditEntry, Cluster, Tenant

NEW = "/admin/tenants/new/"


def test_admin_alerts_are_ranked_and_link_to_their_causes(world, visit):
    job, now = world.submit(), world.clock.now
    for number in range(1, 4):
        stop = {"started_at": now, "ended_at": now, "outcome": "preempted", "lost_s": 60}
        Attempt.objects.create(job=job, number=number, tenant=job.tenant, pool=world.pool(), nodes=[], gpus=8, **stop)
    world.cycle()
    admin = visit("admin")
    for gpus in range(1, 7):
        request_quota(job.tenant, {"pool": "h100", "guaranteed": gpus, "reason": "More"}, actor=world.actor("lead"))
    Node.objects.filter(name="node-004").update(down_since=now)

    found = re.findall(r'<a class="plain" href="([^"]+)">([^<]+\.)</a>', admin.open("/").html)
    assert [title for _, title in found] == [
        "node-004 in lab is down.",
        *(f"vision asks for +{gpus} GPUs in h100." for gpus in (6, 5, 4)),
        "3 more requests wait for a decision.",
        "train of vision has been stopped 3 times in 24 hours.",
    ]
    assert "stopped being ready" in admin.open(found[0][0]).part("down")
    admin.press("/admin/map/lab/cordon/?node=node-004", {"reason": "Sent for repair"})
    assert "is down" not in admin.open("/").part("attention")


def test_isolation_names_neighbours_but_only_an_admin_learns_what_they_run(world, visit, client):
    world.submit(gpus=2)
    world.submit("neighbour", gpus=2, name="hush", command=["hush"], secrets=["hush"])
    world.submit("neighbour", gpus=2, image="hush.example.com/hush:1")
    world.run_for(5)
    url = "/teams/vision/isolation/"
    page = visit("viewer").open(url)
    assert "shares 1 of its 1 node with 1 other team" in page.part("answer")
    assert all("With speech" in page.part(f"shared-{kind}") for kind in ("nodes", "spare_capacity", "storage_classes"))
    assert "speech" not in page.part("shared-images") + page.part("shared-registries")
    assert "Namespace Not in force" in page.part("own")
    answer = client.get(
        "/api/v1/tenants/vision/isolation/", headers={"Authorization": f"Bearer {world.token('viewer')}"}
    )
    assert [each["shared"] for each in answer.json()["shared"]] == [1, 0, 1, 1, None, None]
    assert "hush" not in page.html + answer.text

    admin = visit("admin")
    assert "train:1 With speech" in admin.open(url).part("shared-images")
    assert "No other team’s job" in admin.open("/teams/research/isolation/").part("answer")
    Attempt.objects.update(device="shared-4")
    assert "time-sliced GPUs beside speech" in admin.open(url).part("answer")


def test_a_team_is_previewed_and_then_added_with_its_quota(world, visit):
    Cluster.objects.update(queueing="kueue")
    admin, entries = visit("admin"), AuditEntry.objects.count()
    team = {"name": "robots", "quotas.h100.guaranteed": "8", "quotas.h100.limit": "16"}
    preview = admin.fill(NEW, team | {"preview": ""}).part("preview")
    assert all(text in preview for text in ("Namespace team-robots", "Create ClusterQueue", "LocalQueue pool-h100"))
    assert "team-vision" not in preview
    assert "but it has 32" in admin.fill(NEW, team | {"quotas.h100.guaranteed": "9"}).problem("quotas.h100.guaranteed")
    assert "below the guarantee" in admin.fill(NEW, team | {"quotas.h100.limit": "1"}).problem("quotas.h100.limit")
    assert (Tenant.objects.filter(name="robots").exists(), AuditEntry.objects.count()) == (False, entries)

    assert "Approved" in admin.fill(NEW, team).part("quota-h100")
    world.cycle()
    assert "Applied" in admin.open("/teams/robots/").part("quota-h100")


@pytest.mark.parametrize("form", [ClusterForm, PoolForm, TierForm, TenantForm])
def test_each_field_of_a_spec_has_a_place_in_its_editor(db, form):
    placed = [name for names in form.layout.values() for name in names]
    assert sorted([*placed, *form.omitted]) == sorted(form.spec().fields)
