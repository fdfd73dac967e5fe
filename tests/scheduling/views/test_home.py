"""The overview page."""

from scheduling.models import AppliedQuota, ClusterStatus
from tenants.actions.access.people import issue_password
from tenants.actor import COMMAND_LINE
from tenants.models import Cluster


def test_a_fresh_install_walks_the_admin_to_the_first_quota(visit):
    issue_password({"username": "admin", "admin": True}, actor=COMMAND_LINE)
    admin = visit("admin")
    steps = {
        "/admin/clusters/new/": {"name": "lab", "fleet.model": "H100", "fleet.nodes": "2"},
        "/admin/pools/new/": {"name": "h100", "model": "H100"},
        "/admin/tenants/new/": {"name": "vision"},
        "/teams/vision/quotas/h100/": {"guaranteed": "8"},
    }
    for url, values in steps.items():
        assert f'class="button primary" href="{url}"' in admin.open("/").html
        admin.fill(url, values)
    assert not admin.open("/").part("setup")


def test_the_overview_says_what_a_member_can_run_now(world, visit):
    world.cycle()
    world.submit(gpus=2)
    world.submit("neighbour", workers=2)
    world.run_for(5)
    page = visit("member").open("/")
    assert "vision in h100 Up to 14 GPUs 6 guaranteed, and 8 to borrow" in page.part("available-gpus")
    assert "train Running" in page.part("own-jobs")
    assert "Other teams: 16 GPUs" in page.html
    assert "speech" not in page.html


def test_someone_with_no_jobs_of_their_own_sees_what_their_teams_run(world, visit):
    world.submit(name="ours")
    world.submit("neighbour", name="theirs")
    world.run_for(5)
    page = visit("viewer").open("/")
    assert "ours Running" in page.part("team-jobs")
    assert "theirs" not in page.text
    assert "All borrowed" in visit("lead").open("/").part("available-gpus")


def test_an_admin_sees_what_waits_for_them(pending_request, visit):
    assert "+6 GPUs in h100" in visit("admin").open("/").part("attention")
    assert not visit("member").open("/").part("inbox")


def test_everyone_learns_that_a_cluster_is_failing_and_admins_learn_why(world, visit):
    world.cycle()
    ClusterStatus.objects.update(error="The certificate has expired.")
    assert "certificate" in visit("admin").open("/").part("trouble-lab")
    member = visit("member").open("/")
    assert "Nothing can start in lab" in member.text
    assert "certificate" not in member.text


def test_an_admin_is_told_when_jobs_on_a_real_cluster_have_no_address_to_report_to(world, visit, settings):
    settings.FAIRWAY_PUBLIC_URL = ""
    assert not visit("admin").open("/").part("no-public-url")
    Cluster.objects.update(backend="kubernetes")
    assert "FAIRWAY_PUBLIC_URL" in visit("admin").open("/").part("no-public-url")
    settings.FAIRWAY_PUBLIC_URL = "https://fairway.example.com"
    assert not visit("admin").open("/").part("no-public-url")


def test_a_scheduler_that_has_stopped_is_noticed(world, visit):
    world.cycle()
    world.clock.advance(minutes=10)
    assert "The scheduler last ran for lab 10 min ago" in visit("admin").open("/").text


def test_a_quota_that_the_cluster_refused_is_shown_with_the_error(world, visit):
    world.cycle()
    AppliedQuota.objects.filter(tenant__name="vision").update(error="The webhook denied it.")
    assert "The webhook denied it." in visit("lead").open("/").text
    assert "Failed The webhook denied it." in visit("lead").open("/teams/vision/").part("quota-h100")
