"""Names that differ only by case are one person's."""

from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection

from tenants import migrations
from tenants.actions.access.members import set_member
from tenants.actions.access.people import issue_password
from tenants.actions.access.sso import sign_in
from tenants.actions.platform_file import apply_platform, export_platform
from tenants.actor import COMMAND_LINE
from tenants.errors import Conflict, Invalid
from tenants.models import Membership, PersonCap, User
from tenants.specs.people import Identity
from tests.support.api_client import Api


def signs_in_as(visit, username, password):
    page = visit().press("/accounts/login/", {"username": username, "password": password})
    return page.response.wsgi_request.user.username


def members(**roles):
    return apply_platform({"tenants": [{"name": "speech", "members": roles}]}, actor=COMMAND_LINE)


@pytest.mark.parametrize(("name", "other"), [("ada", "Ada"), ("Émile", "éMILE")])
def test_another_spelling_is_the_same_person_everywhere(world, visit, name, other):
    _, password = issue_password({"username": name}, actor=COMMAND_LINE)
    admin, api, people = visit("admin"), Api(world.token("admin")), User.objects.count()

    assert f"If you mean {name}," in admin.fill("/admin/people/password/", {"username": other}).problem("username")
    assert api.post("people/", {"username": other}).problem == (409, "name_taken", "username")
    with pytest.raises(Conflict, match=f"An account named {name} exists"):
        sign_in(Identity("https://id.example.com", "s1", other, "", frozenset()))
    assert f"{name} is a member in vision" in admin.fill("/teams/vision/members/", {"username": other}).text
    admin.fill("/teams/vision/people/cap/", {"username": other, "gpus": 2})
    assert PersonCap.objects.get().user.username == name
    assert [entry.target for entry in members(**{other: "viewer"})] == [f"{name} in speech"]
    with pytest.raises(Invalid, match="the same person"):
        members(**{name: "lead", other: "viewer"})
    assert api.get(f"people/{other}/").json["username"] == name
    assert api.call("DELETE", f"tenants/speech/members/{other}/").status == 204
    assert (signs_in_as(visit, other, password), User.objects.count()) == (name, people)


@pytest.fixture(autouse=True)
def _anyone_may_sign_up(settings):
    settings.FAIRWAY_OIDC_ALLOWED_GROUPS = ["*"]


def test_all_spellings_of_a_username_share_one_rate_limit(world, visit):
    guesser = visit()
    spellings = ["".join(c.upper() if n >> i & 1 else c for i, c in enumerate("admin")) for n in range(20)]
    assert 429 in {guesser.press("/accounts/login/", {"username": n, "password": "x"}).status for n in spellings}


def test_accounts_that_shared_a_name_before_the_rule_both_carry_on(world, visit):
    User.objects.bulk_create([User(username="ada"), User(username="Ada")])
    User.objects.update(folded_name=None)
    [path] = Path(migrations.__file__).parent.glob("*_usernames_ignore_case.py")
    import_module(f"tenants.migrations.{path.stem}").fold_names(apps, SimpleNamespace(connection=connection))

    passwords = {name: issue_password({"username": name}, actor=COMMAND_LINE)[1] for name in ("ada", "Ada")}
    assert [signs_in_as(visit, *pair) for pair in passwords.items()] == ["ada", "Ada"]
    assert [signs_in_as(visit, "ADA", password) for password in passwords.values()] == ["", ""]
    members(ada="lead", Ada="viewer")
    roles = dict(Membership.objects.filter(user__folded_name="ada").values_list("user__username", "role"))
    assert roles == {"ada": "lead", "Ada": "viewer"}
    assert apply_platform(export_platform(actor=COMMAND_LINE), actor=COMMAND_LINE) == []
    with pytest.raises(Conflict, match="If you mean ada or Ada"):
        set_member(world.tenant("vision"), {"username": "ADA", "role": "lead"}, actor=COMMAND_LINE)
