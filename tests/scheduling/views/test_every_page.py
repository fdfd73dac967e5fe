"""Checks that hold on every page."""

import re

import pytest
from django.db import OperationalError

from scheduling.actions.attempts.checkpoints import report_checkpoint
from scheduling.actions.jobs.sweeps import submit_sweep
from scheduling.actions.jobs.templates import save_template
from tenants.actions.access.tokens import create_token
from tenants.actions.quotas.requests import refuse_request, request_quota
from tenants.actions.team_requests import request_team
from tenants.actions.tenants import save_tenant
from tenants.models import Cluster
from tests.support.api_client import JOB
from tests.support.pages.reading import HTML_INJECTION
from tests.support.world import SAVES_ON_NOTICE

PAGES = (
    "/usage/jobs/ /waits/jobs/ /accounts/time-zone/ "
    "/teams/vision/queue/ /teams/vision/grants/ /teams/vision/people/ /teams/vision/people/cap/ "
    "/ /jobs/ /jobs/new/ /teams/ /teams/vision/ /teams/research/ /teams/vision/edit/ /teams/vision/quotas/h100/ "
    "/teams/vision/members/ /teams/vision/tokens/new/ /teams/vision/requests/new/ /requests/ /usage/ /waits/ /audit/ "
    "/admin/fleet/ /admin/clusters/new/ /admin/pools/new/ /admin/tiers/new/ /admin/tenants/new/ /admin/people/ "
    "/notifications/ /notifications/settings/ /notifications/webhooks/new/ /teams/vision/webhooks/ "
    "/admin/notifications/ "
    "/admin/map/ /admin/map/lab/nodes/node-001/ /admin/fairness/ /admin/fairness/stops/ /teams/vision/isolation/ "
    "/admin/people/password/ /accounts/ /accounts/password/ /accounts/tokens/new/ /admin/quota-moves/new/ /nowhere/"
)


@pytest.fixture
def pages(world, visit):
    """Every page, with hostile text wherever a person can put some."""
    admin, vision = world.actor("admin"), world.tenant("vision")
    save_tenant(vision, {"description": HTML_INJECTION}, actor=admin)
    create_token(vision, {"name": HTML_INJECTION}, actor=admin)
    values = {"pool": "h100", "guaranteed": 1, "reason": HTML_INJECTION}
    refused, pending = (request_quota(vision, values, actor=world.actor("lead")) for _ in range(2))
    refuse_request(refused, {"note": HTML_INJECTION}, actor=admin)
    texts = {
        "name": HTML_INJECTION,
        "command": [HTML_INJECTION],
        "env": {"A": HTML_INJECTION},
        "labels": {HTML_INJECTION: HTML_INJECTION},
    }
    job = world.submit("admin", tenant="vision", **texts, **SAVES_ON_NOTICE)
    world.run_for(5)
    report_checkpoint(job.attempts.get(), {"path": f"/ckpt/{HTML_INJECTION}"}, actor=admin)
    urls = [*PAGES.split(), f"/jobs/{job.pk}/", f"/requests/{refused.pk}/", f"/requests/{pending.pk}/"]
    team = request_team(
        {"name": "arms", "description": HTML_INJECTION, "reason": HTML_INJECTION}, actor=world.actor("lead")
    )
    urls += ["/accounts/email/", "/requests/teams/new/", f"/requests/teams/{team.pk}/"]
    urls += [f"/admin/people/{admin.user_id}/", f"/admin/people/{admin.user_id}/edit/"]
    sweep = {"job": JOB | texts | {"tenant": "vision"}, "grid": {"B": [HTML_INJECTION]}}
    template, _ = save_template({"job": sweep["job"]}, actor=admin)
    urls += ["/sweeps/", "/sweeps/new/", f"/sweeps/{submit_sweep(sweep, actor=admin)[0].pk}/", "/jobs/templates/"]
    urls += [f"/jobs/{job.pk}/logs/", f"/jobs/{job.pk}/extend/", f"/jobs/new/?template={template.pk}&"]
    asked = "&".join(f"{name}={HTML_INJECTION}" for name in ("q", "state", "username", "model", "pool", "next"))
    browser = visit("admin")
    found = {url: browser.open(url) for url in urls} | {f"{url}?": browser.open(f"{url}?{asked}") for url in urls}
    return found | {"sign in": visit().open(f"/accounts/login/?{asked}"), "403": visit("viewer").open("/admin/fleet/")}


def test_hostile_text_stays_text(pages):
    assert [url for url, page in pages.items() if "<script>alert" in page.html] == []
    assert all(HTML_INJECTION in pages[url].text for url in ("/", "/jobs/", "/teams/vision/", "/requests/", "/audit/"))


def test_every_page_says_that_the_cluster_is_simulated(pages):
    assert [url for url, page in pages.items() if "lab are simulated" not in page.part("simulated")] == []


def test_no_page_breaks_the_content_security_policy(pages):
    for url, page in pages.items():
        assert "default-src 'self'" in page.response["Content-Security-Policy"], url
        assert not re.search(r"<style|<[^>]+ (style|on[a-z]+)=|<script(?![^>]* src=)", page.html), url


def test_a_real_cluster_has_no_simulation_banner(world, visit):
    Cluster.objects.update(backend="kubernetes", fleet=[])
    assert "simulated" not in visit("member").open("/").text.lower()
    assert "SIMULATED" not in visit("member").open("/jobs/new/").text


def test_a_forged_form_and_an_unknown_host_get_error_pages(world, visit):
    forged = visit("lead", enforce_csrf_checks=True).press("/teams/vision/members/", {"username": "eve"})
    misdirected = visit().open("/", host="elsewhere.example")
    assert (forged.status, misdirected.status) == (403, 400)
    assert forged.part("simulated")
    assert misdirected.part("simulated")


def test_the_error_page_needs_no_database(world, visit, monkeypatch):
    def refuse(*args, **kwargs):
        raise OperationalError

    browser = visit("member", raise_request_exception=False)
    with monkeypatch.context() as broken:
        broken.setattr("django.db.backends.utils.CursorWrapper.execute", refuse)
        page = browser.open("/")
    assert page.status == 500
    assert "Something went wrong" in page.text
