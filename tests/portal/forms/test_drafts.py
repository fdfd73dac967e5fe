"""What was typed into a form outlives the session, an error page, a template and a reload."""

import re
from copy import deepcopy

import pytest
from django.contrib.sessions.models import Session
from django.core.cache import cache
from django.db import OperationalError, transaction

from portal.forms.drafts import MAX_DRAFTS, RESTORED
from portal.forms.tasks import prune_forms
from scheduling.actions.jobs.templates import save_template
from scheduling.models import Job, JobTemplate, Node
from scheduling.views.jobs import submit
from tenants.errors import Conflict, TooManyRequests
from tenants.models import FormDraft
from tests.support.pages.forms import TOKENS, every_form, form_at, forms_in
from tests.support.pages.reading import Page
from tests.support.routes import create_route_objects
from tests.support.world import recorded_writes

PASSWORD = "correct horse battery"
JOB = {
    "name": "finetune",
    "image": "registry.example.com/train:1",
    "env": "HF_TOKEN=hf_very_secret\r\nÜ=1",
    "volumes.claim": ["a", "b"],
    "volumes.path": ["/a", "/b"],
}


@pytest.fixture
def browser(world, visit):
    """Opens a browser that checks CSRF tokens, for a person who has a password."""

    def opened(username):
        for user in map(world.user, (username, "lead")):
            if not user.check_password(PASSWORD):
                user.set_password(PASSWORD)
                user.save()
        return visit(username, enforce_csrf_checks=True).client

    return opened


def sign_in(client, response, username):
    """Fills in the sign-in page that a response has led to."""
    [form] = [form for form in forms_in(response) if "password" in form.fields]
    return form.send(client, {"username": username, "password": PASSWORD}, follow=True)


def typed(response):
    fields = Page(response).fields
    return {name: [value for value in fields[name] if value] for name in JOB}


def as_lists(values):
    return {name: value if isinstance(value, list) else [str(value)] for name, value in values.items()}


def test_every_form_comes_back_as_typed_after_signing_in_and_none_acts(world, browser):
    ids, admin, restored = create_route_objects(world), browser("admin"), []
    for form, sound in list(every_form(admin, ids)):
        if "form_key" not in form.fields:
            continue
        cookies, values = deepcopy(admin.cookies), as_lists({name: sound[name] for name in sound.keys() & form.fields})
        with transaction.atomic():
            Session.objects.all().delete()
            with recorded_writes() as writes:
                page = sign_in(admin, form.send(admin, values, follow=True), "admin")
            transaction.set_rollback(True)
        admin.cookies = cookies
        cache.clear()  # or signing in so often would be limited
        tables = {re.search(r'"(\w+)"', sql)[1] for sql in writes}
        assert tables <= {"tenants_formdraft", "django_session", "tenants_user"}, form.action
        assert page.status_code == 200, form.action
        if RESTORED in Page(page).text:
            shown = next(each for each in forms_in(page) if each.route == form.route).fields
            sent = {name: [*filter(None, each)] for name, each in (form.fields | values).items() if name not in TOKENS}
            assert {name: [*filter(None, shown.get(name, ()))] for name in sent} == sent, form.action
            restored.append(form.action)
        else:
            assert not values, form.action
    assert len(restored) > 30


def test_a_job_form_of_a_megabyte_is_kept_encrypted_and_is_sent_only_by_its_person(browser):
    member, job = browser("member"), JOB | {"command": "x" * 1_000_000}
    form = form_at(member, "/jobs/new/")
    Session.objects.all().delete()
    asked = form.send(member, job, follow=True)
    assert "Your session has ended" in Page(asked).text
    assert b"hf_very_secret" not in bytes(FormDraft.objects.get().values)
    page = sign_in(member, asked, "member")
    assert (typed(page), Page(page).fields["command"], Job.objects.count()) == (as_lists(JOB), [job["command"]], 0)

    again = next(each for each in forms_in(page) if each.action == "/jobs/new/")
    assert again.send(member, {"command": "train", "env": ""})["Location"] == f"/jobs/{Job.objects.get().pk}/"
    assert not FormDraft.objects.exists()


def test_a_form_that_was_open_while_its_person_signed_in_again_comes_back(browser):
    member = browser("member")
    form = form_at(member, "/jobs/new/")
    sign_in(member, member.get("/accounts/login/"), "member")
    assert (typed(form.send(member, JOB, follow=True)), Job.objects.count()) == (as_lists(JOB), 0)


def test_another_person_can_neither_send_a_form_nor_see_its_draft(browser):
    client = browser("member")
    form = form_at(client, "/jobs/new/")
    sign_in(client, client.get("/accounts/login/"), "lead")
    asked = form.send(client, JOB | {"csrfmiddlewaretoken": client.cookies["csrftoken"].value}, follow=True)
    assert "opened under another account" in Page(asked).text
    assert 'finetune"' not in client.get(Page(asked).fields["next"][0]).text.replace('placeholder="finetune"', "")
    assert (typed(sign_in(client, asked, "member")), Job.objects.count()) == (as_lists(JOB), 0)


def test_a_form_that_was_acted_on_does_not_come_back_as_unsent(browser):
    member = browser("member")
    form = form_at(member, "/jobs/new/")
    form.send(member, {"name": "a", "image": "b"})
    Session.objects.all().delete()
    assert "already been acted on" in Page(form.send(member, {"name": "a", "image": "b"}, follow=True)).text
    assert not FormDraft.objects.exists()


def test_anonymous_users_store_no_draft_and_a_person_stores_a_few_for_a_day(browser, visit, clock):
    member, stranger = browser("member"), visit().client
    forms = [form_at(member, "/accounts/email/") for _ in range(MAX_DRAFTS + 2)]
    with recorded_writes() as writes:
        for key in ("", "forged", forms[0].fields["form_key"][0][:-1]):
            stranger.post("/jobs/new/", JOB | {"form_key": key})
    assert writes == []
    for form in forms:
        form.send(stranger, {"email": "a@example.com"})
    assert FormDraft.objects.count() == MAX_DRAFTS
    clock.advance(hours=25)
    prune_forms()
    assert not FormDraft.objects.exists()


def test_a_dry_run_whose_session_has_ended_does_not_reload_the_form(browser):
    member = browser("member")
    form = form_at(member, "/jobs/new/")
    Session.objects.all().delete()
    answer = member.post("/jobs/check/", form.fields, headers={"HX-Request": "true"}, follow=True)
    assert (answer.status_code, "sessionEnded" in answer["HX-Trigger"], "HX-Refresh" in answer) == (403, True, False)


@pytest.mark.parametrize("fault", [Conflict("busy", "Not now."), TooManyRequests("Later.", 1), OperationalError()])
def test_an_error_page_holds_the_form(world, visit, monkeypatch, fault):
    def fail(*arguments):
        raise fault

    member = visit("member", enforce_csrf_checks=True, raise_request_exception=False).client
    form = form_at(member, "/jobs/new/")
    with monkeypatch.context() as patch:
        patch.setattr(submit, "build_job_form", fail)
        [held] = [each for each in forms_in(form.send(member, JOB | {"env": "A=1"})) if each.action == "/jobs/new/"]
    assert typed(held.send(member, {"keep_draft": "yes"}, follow=True)) == as_lists(JOB | {"env": "A=1"})
    assert not Job.objects.exists()
    assert held.send(member)["Location"] == held.send(member)["Location"] == f"/jobs/{Job.objects.get().pk}/"


def template(world, username="member", **job):
    values = {"job": {"name": "base", "image": "base:1", "gpus": 2} | job, "shared": True}
    return save_template(values, actor=world.actor(username))[0]


def test_a_refused_template_name_keeps_the_job_form(world, visit):
    template(world, "lead", name=JOB["name"])
    member = visit("member").client
    answer = form_at(member, "/jobs/new/", "/jobs/templates/save/").send(member, JOB | {"env": "A=1", "for_team": ""})
    assert "only its author or a lead" in Page(answer).problem("name")
    assert (typed(answer), JobTemplate.objects.get().saved_by) == (as_lists(JOB | {"env": "A=1"}), "lead")


def test_choosing_a_template_keeps_what_was_typed_and_drops_what_the_last_one_set(world, visit):
    first, second = template(world, retries=3, exclusive=True), template(world, name="second", image="second:1")
    member, own = visit("member"), {"grid": "LR=1, 2", "max_running": "2", "volumes.claim": "a", "image": "mine:1"}
    own |= {"time_limit": "12"}  # which is not to become 12 seconds
    page = member.fill("/sweeps/new/", own | {"start": f"template={first.pk}"})
    assert "replaced what was in: Image." in page.text
    assert (page.fields["retries"], page.fields["exclusive"], page.fields["image"]) == (["3"], ["on"], ["base:1"])
    page = member.press("/sweeps/new/", page.fields | {"start": f"template={second.pk}"})
    shown = {name: "".join(page.fields[name]) for name in (*own, "name", "exclusive")}
    assert shown == own | {"image": "second:1", "name": "second", "exclusive": ""}
    assert page.fields["retries"] != ["3"]
    assert not Job.objects.exists()


def test_a_sweep_can_start_from_any_template(world, visit):
    templates, member = [template(world, name=f"t{number}") for number in range(10)], visit("member")
    page = member.open("/sweeps/new/")
    assert all(f'value="template={each.pk}"' in page.html for each in templates)
    [listed] = page.fields["listed_start"]
    chosen = member.press("/sweeps/new/", page.fields | {"start": "listed"})
    assert chosen.fields["name"] == [JobTemplate.objects.get(pk=listed.partition("=")[2]).name]


def test_a_reload_keeps_a_layout_draft(world, visit):
    world.cycle()
    admin, nodes = visit("admin").client, ["node-002", "node-003"]
    form = form_at(admin, f"/admin/layouts/nodes/{Node.objects.get(name='node-001').pk}/")
    own = {"kind": "mig", "node": nodes, "reason": "Small jobs", "timeout": "20 min", "preempt": "on"}
    edited = form.send(admin, own | {"edit": "add 1 3g.40gb"})
    reloaded = form_at(admin, edited["HX-Replace-Url"]).fields
    assert reloaded["card"] == ["", "3g.40gb", *[""] * 6]
    assert {name: reloaded[name] for name in own} == as_lists(own)
