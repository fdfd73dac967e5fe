import socket
from urllib.parse import urlencode

import pytest
from django.core.exceptions import ImproperlyConfigured

from portal.config import environment, services
from tenants.actions.access.members import set_member
from tenants.actions.platform_file import apply_platform, export_platform
from tenants.actor import COMMAND_LINE
from tenants.errors import Refusal
from tenants.models import AuditEntry, User
from tenants.signin.claims import read_identity
from tests.support.pages.reading import Page


def roles(username):
    return dict(User.objects.get(username=username).memberships.values_list("tenant__name", "role"))


def is_in(visitor):
    return visitor.open("/accounts/").status == 200


def test_groups_give_roles_at_each_sign_in_and_those_given_by_hand_stay(world, visit, arrive):
    mapping = {"sso_groups.group": ["cn=vision,ou=ml", "vision-leads"], "sso_groups.role": ["", "lead"]}
    visit("admin").fill("/teams/vision/edit/", mapping)
    visit("admin").fill(
        "/admin/tenants/new/", {"name": "robots", "sso_groups.group": "bots", "sso_groups.role": "viewer"}
    )

    groups = ["cn=vision,ou=ml", "vision-leads", "bots", "ops"]
    ada, page = arrive("s1", "ada", groups, "/teams/vision/", email="ada@example.com")
    assert page.response.redirect_chain == [("/teams/vision/", 302)]
    assert (roles("ada"), world.actor("ada").is_admin) == ({"vision": "lead", "robots": "viewer"}, True)
    assert (world.user("ada").email, ada.client.session.get_expiry_age()) == ("ada@example.com", 12 * 3600)

    for team in ("vision", "speech"):
        set_member(world.tenant(team), {"username": "ada", "role": "viewer"}, actor=COMMAND_LINE)
    exported = export_platform(actor=COMMAND_LINE)
    members = {tenant["name"]: tenant.get("members", {}).get("ada") for tenant in exported["tenants"]}
    assert (members["vision"], members["robots"], roles("ada")["vision"]) == ("viewer", None, "lead")
    assert apply_platform(exported, actor=COMMAND_LINE) == []

    admin = visit("admin")
    asked = admin.fill("/teams/vision/edit/", mapping | {"sso_groups.role": ["member", "viewer"]})
    assert "ada (lead)" in asked.part("effects")
    admin.agree(asked)
    assert roles("ada")["vision"] == "member"

    ada.fill("/accounts/email/", {"email": "lab@example.com"})
    _, page = arrive("s1", "renamed", [], "//elsewhere.example/", email="ada@example.com")
    assert page.response.redirect_chain == [("/", 302)]
    assert (roles("ada"), world.user("ada").email) == ({"vision": "viewer", "speech": "viewer"}, "lab@example.com")
    assert ada.open("/admin/people/").status == 403
    assert AuditEntry.objects.get(action="member.remove").target == "ada in robots"


def test_a_matching_name_or_address_takes_over_nothing(world, visit, arrive):
    User.objects.filter(username="admin").update(email="root@example.com")
    stranger, page = arrive("s2", "Admin", email="root@example.com", email_verified=True)
    assert "An account named admin exists already" in page.text
    assert not is_in(stranger)

    for subject, username in (("s2", "eve"), ("s3", "eve-2")):
        _, page = arrive(subject, "eve", email="root@example.com", email_verified=True)
        assert page.response.wsgi_request.user.username == username
        assert not world.actor(username).is_admin


def test_an_admin_confirms_someone_whom_a_lead_added_by_name(world, visit, arrive):
    pk = set_member(world.tenant("vision"), {"username": "ada", "role": "lead"}, actor=COMMAND_LINE).user_id
    assert not is_in(arrive("s4", "ada")[0])
    admin = visit("admin")
    assert "Their subject is s4" in admin.open(f"/admin/people/{pk}/").part("claim")
    admin.fill(f"/admin/people/{pk}/edit/?claim", {})
    ada, page = arrive("s4", "ada")
    assert "vision Lead" in page.text

    admin.agree(admin.fill(f"/admin/people/{pk}/edit/", {"sso_subject": ""}))
    assert not is_in(ada)


def test_people_connect_their_own_accounts_and_only_an_admin_keeps_the_password(world, provider, browser, arrive):
    def connect(username, subject):
        visitor = browser(username)
        onward = visitor.client.post("/accounts/sso/connect/")["Refresh"].removeprefix("0; url=")
        return Page(visitor.client.get(provider.authorize(onward, subject), follow=True)).text

    assert "Single sign-on is connected" in connect("outsider", "s5")
    assert "belongs to the account outsider" in connect("admin", "s5")
    connect("admin", "s6")
    assert [world.user(name).has_usable_password() for name in ("outsider", "admin")] == [False, True]
    assert arrive("s6", "anything", [])[0].open("/admin/people/").status == 200


def test_someone_who_was_removed_stays_out_until_restored(world, visit, arrive):
    admin, (ada, _) = visit("admin"), arrive("s7", "ada", ["ops"])
    for username in ("ada", "outsider"):
        admin.confirm(f"/admin/people/{world.user(username).pk}/")
    for subject, name in (("s7", "new-name"), ("s8", "outsider")):
        again, page = arrive(subject, name, ["ops"])
        assert "Your access to Fairway was removed" in page.text
        assert not is_in(again)

    admin.press(f"/admin/people/{world.user('ada').pk}/restore/")
    assert not is_in(ada)
    assert is_in(arrive("s7", "ada")[0])


def test_sign_up_is_closed(world, arrive, browser):
    people = User.objects.count()
    assert "None of your groups may use Fairway" in arrive("s9", "ada", ["visitors"])[1].text
    assert User.objects.count() == people
    for path in ("signup/", "password/reset/", "3rdparty/signup/", "oidc/sso/login/"):
        assert browser().open(f"/accounts/{path}").status == 404


def test_a_flow_that_goes_wrong_ends_at_the_sign_in_page_with_the_cause(world, provider, browser, settings):
    def land(visitor, path):
        page = Page(visitor.client.get(path, follow=True))
        assert not is_in(visitor)
        assert "password" in page.fields
        assert page.fields["next"] == [draft if visitor is starter else "/"]
        return page.text

    starter, other, draft = browser(), browser(), "/jobs/new/?draft=abc"
    start = f"/accounts/sso/?{urlencode({'next': draft})}"
    onward = starter.client.get(start).url
    assert "code_challenge_method=S256" in onward
    back = provider.authorize(onward, "s10", groups=["staff"])
    assert "began elsewhere" in land(other, back)
    assert "Single sign-on failed" in land(starter, back.replace("code=", "code=wrong"))

    back = provider.authorize(starter.client.get(start).url, "s10")
    assert "did not sign you in" in land(starter, back.replace("code=", "error=access_denied&was="))

    back = provider.authorize(starter.client.get(start).url, "s10")
    with socket.socket() as deaf:  # bound and not listening, so it refuses connections
        deaf.bind(("127.0.0.1", 0))
        settings.SOCIALACCOUNT_PROVIDERS = services.read_providers(f"http://localhost:{deaf.getsockname()[1]}")
        assert "Single sign-on failed" in land(starter, back)
        assert "Single sign-on failed" in land(starter, start)


def test_claims_come_from_both_answers_and_odd_ones_are_dropped(settings):
    settings.FAIRWAY_OIDC_GROUPS_CLAIM = "realm.roles"
    token = {"sub": "s", "realm": {"roles": ["a", 7, {}, "b\0"]}}
    found = read_identity(token, {"sub": "s", "email": "a@example.com", "email_verified": False})
    assert (found.name, found.email, found.groups) == ("s", "", {"a"})
    for id_token, userinfo in (({}, token), (token, {"sub": "t"}), (token, {"_claim_names": {"realm.roles": "x"}})):
        with pytest.raises(Refusal):
            read_identity(id_token, userinfo)


def test_bad_settings_stop_the_start(monkeypatch):
    with pytest.raises(ImproperlyConfigured, match="CLIENT_ID"):
        services.read_providers("https://id.example.com")
    monkeypatch.setenv("FAIRWAY_OIDC_CLIENT_ID", "fairway")
    with pytest.raises(ImproperlyConfigured, match="https"):
        services.read_providers("http://id.example.com")
    monkeypatch.setenv("FAIRWAY_PROXY_COUNT", "yes")
    with pytest.raises(ImproperlyConfigured, match="FAIRWAY_PROXY_COUNT"):
        environment.get_int("FAIRWAY_PROXY_COUNT", 0, minimum=0)


def test_a_form_whose_session_has_ended_comes_back_after_single_sign_on(arrive):
    visitor, _ = arrive("ada-1", "ada")
    fields = visitor.open("/requests/teams/new/").fields | {"name": "robots"}
    visitor.client.logout()
    [wanted] = visitor.press("/requests/teams/new/", fields).fields["next"]
    _, page = arrive("ada-1", "ada", next_url=wanted)
    assert (page.fields["name"], "has not been sent" in page.text) == (["robots"], True)
