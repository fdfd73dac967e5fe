from tenants.access import actor_for_token
from tenants.actions.access.people import issue_password
from tenants.actor import COMMAND_LINE
from tenants.models import Token


def password_of(username):
    return issue_password({"username": username}, actor=COMMAND_LINE)[1]


def test_signing_in_leads_to_the_page_that_was_asked_for(world, visit):
    browser = visit()
    sign_in = browser.open("/teams/vision/").response.url
    page = browser.fill(sign_in, {"username": "member", "password": password_of("member")})
    assert page.response.redirect_chain == [("/teams/vision/", 302)]
    browser.press("/accounts/logout/")
    assert browser.open("/teams/vision/").status == 302


def test_a_wrong_password_is_refused(world, visit):
    page = visit().fill("/accounts/login/", {"username": "admin", "password": "guess"})
    assert "Please enter a correct username and password" in page.text


def test_a_live_part_whose_session_has_ended_reloads_its_page(world, client):
    response = client.get("/jobs/", headers={"HX-Request": "true"}, follow=True)
    assert response.redirect_chain == [("/accounts/login/?next=/jobs/", 302)]
    assert (response["HX-Refresh"], response.content) == ("true", b"")


def test_changing_a_password_keeps_this_session_and_ends_the_others(world, visit):
    old, new = password_of("member"), "a longer pass phrase"
    here, elsewhere = visit("member"), visit("member")
    change = {"old_password": old, "new_password1": new, "new_password2": new}
    assert here.fill("/accounts/password/", change | {"old_password": "guess"}).problem("old_password")
    assert "Your password is changed" in here.fill("/accounts/password/", change).text
    assert world.user("member").check_password(new)
    assert elsewhere.open("/").status == 302


def test_a_token_is_shown_once_and_works_until_it_is_revoked(world, visit):
    lead = visit("lead")
    page = lead.fill("/teams/vision/tokens/new/", {"name": "ci", "expires_in": "90d"})
    secret = page.part("secret")
    assert "no-store" in page.response["Cache-Control"]
    assert actor_for_token(secret).roles == {world.tenant("vision").pk: "member"}
    assert "ci member" in lead.open("/teams/vision/people/").part("tokens")
    assert secret not in lead.open("/teams/vision/people/").html + lead.open("/audit/").html
    assert not visit("member").open("/teams/vision/people/").part("tokens")
    lead.confirm(f"/tokens/{Token.objects.get().pk}/revoke/")
    assert actor_for_token(secret) is None


def test_a_personal_token_acts_as_its_owner(world, visit):
    secret = visit("viewer").fill("/accounts/tokens/new/", {"name": "laptop"}).part("secret")
    assert actor_for_token(secret) == world.actor("viewer")
    assert "laptop" in visit("viewer").open("/accounts/").text
    assert "laptop" not in visit("admin").open("/accounts/").text


def test_a_field_that_may_be_empty_is_not_marked_as_required(world, visit):
    assert "aria-required" not in visit("member").open("/accounts/email/").html
    assert "aria-required" in visit("member").open("/accounts/tokens/new/").html
