"""Adding members, and changing their roles and passwords."""

from tenants.models import Membership


def test_a_lead_adds_someone_and_an_admin_lets_them_in(world, visit):
    page = visit("lead").fill("/teams/vision/members/", {"username": "ada"})
    assert "ada no password yet Member" in page.part("members")
    assert "Needs a password" in visit("admin").open("/admin/people/?q=ada").text
    password = visit("admin").fill("/admin/people/password/?username=ada", {}).part("secret")
    assert world.user("ada").check_password(password)


def test_a_lead_changes_a_role(world, visit):
    visit("lead").fill("/teams/vision/members/?username=viewer&role=viewer", {"role": "lead"})
    assert Membership.objects.get(user__username="viewer").role == "lead"


def test_a_lead_who_leaves_lands_on_a_page_they_can_still_see(world, visit):
    lead = visit("lead")
    lead.fill("/teams/vision/members/", {"username": "member", "role": "lead"})
    page = lead.press(f"/teams/vision/people/{Membership.objects.get(user__username='lead').pk}/leave/")
    assert page.status == 200
    assert "You are in no team yet" in page.text


def test_a_new_password_takes_admin_rights_away_only_when_the_box_is_unticked(world, visit):
    admin = visit("admin")
    admin.fill("/admin/people/password/", {"username": "grace", "admin": "on"})
    admin.agree(admin.fill("/admin/people/password/", {"username": "grace"}))
    assert world.user("grace").is_superuser
    admin.agree(admin.fill("/admin/people/password/?username=grace", {"admin": []}))
    assert not world.user("grace").is_superuser


def test_an_admin_who_issues_their_own_password_stays_signed_in(world, visit):
    admin = visit("admin")
    assert admin.agree(admin.fill("/admin/people/password/?username=admin", {})).part("secret")
    assert admin.open("/admin/people/").status == 200
