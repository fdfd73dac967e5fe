"""A form that is sent twice acts once."""

import threading
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import pytest
from django.contrib.sessions.models import Session
from django.db import OperationalError, connection, transaction
from django.test import Client

from portal.forms import idempotency
from scheduling.actions.jobs import submit
from scheduling.models import Job
from tenants.actions.access.people import issue_password
from tenants.actor import COMMAND_LINE
from tenants.models import FormReceipt, Token
from tests.support.pages.forms import every_form, form_at, forms_in, shown_forms
from tests.support.pages.reading import Page
from tests.support.routes import create_route_objects
from tests.support.world import World, recorded_writes

JOB = {"name": "a", "image": "b", "gpus": "1"}


@pytest.fixture
def member(world, visit):
    return visit("member").client


def agreed(form, client, values):
    """Returns the form and the values that perform the write, which are its confirmation page's if it has one."""
    with transaction.atomic():
        cookies = deepcopy(client.cookies)
        asked = [each for each in forms_in(form.send(client, values)) if "confirmed" in str(each.buttons)]
        assert not (asked and FormReceipt.objects.exists()), "A receipt would answer the consent with the question."
        client.cookies = cookies
        transaction.set_rollback(True)
    if not asked:
        return form, values
    return asked[0], {button["name"]: button.get("value", "") for button in asked[0].buttons[:1]}


def test_each_form_has_a_key_and_changes_nothing_when_it_is_sent_again(world, visit):
    ids, admin, acted = create_route_objects(world), visit("admin").client, []
    assert [form.action for form in shown_forms(admin, ids) if "form_key" not in form.fields] == ["/accounts/login/"]
    for shown, sound in list(every_form(admin, ids)):
        form, values = agreed(shown, admin, sound)
        cookies = deepcopy(admin.cookies)
        with transaction.atomic():
            first = form.send(admin, values)
            has_acted, admin.cookies = FormReceipt.objects.exists(), deepcopy(cookies)  # the first answer is dropped
            with recorded_writes() as writes:
                second = form.send(admin, values)
            assert FormReceipt.objects.exists() == has_acted, form.action
            transaction.set_rollback(True)
        admin.cookies = cookies
        assert (second.status_code, second.get("Location")) == (first.status_code, first.get("Location")), form.action
        if has_acted:
            assert (writes, second.content) == ([], first.content), form.action
            acted.append(form.action)
    assert len(acted) > 45
    assert {"/jobs/new/", "/sweeps/new/", "/admin/quota-moves/new/", "/admin/maintenance/new/"} <= set(acted)


def test_a_form_confirmed_twice_acts_once_and_reloading_its_confirmation_does_not_ask_again(world, visit):
    admin = visit("admin")
    issue_password({"username": "member"}, actor=COMMAND_LINE)
    form, values = form_at(admin.client, "/admin/people/password/"), {"username": "member"}
    questions = [Page(form.send(admin.client, values)) for _ in range(2)]
    answers = [*map(admin.agree, questions), Page(form.send(admin.client, values))]

    assert [world.user("member").check_password(page.part("secret")) for page in answers] == [True] * 3


def test_the_response_to_a_duplicate_has_the_first_responses_message(world, visit):
    lead = visit("lead").client
    form = form_at(lead, "/accounts/email/")
    for cookies in (deepcopy(lead.cookies), None):
        form.send(lead, {"email": "a@example.com"})
        lead.cookies = cookies or lead.cookies
        text = Page(form.send(lead, {"email": "a@example.com"}, follow=True)).text
        assert (text.count("Your email address is saved"), text.count("sent twice, and acted on once")) == (1, 1)


def test_a_refused_form_can_be_sent_again_once_the_cause_is_gone(member, settings):
    form, settings.FAIRWAY_MAX_WAITING_JOBS = form_at(member, "/jobs/new/"), 0
    assert "would pass the limit" in Page(form.send(member, JOB)).text
    settings.FAIRWAY_MAX_WAITING_JOBS = 1
    assert form.send(member, JOB)["Location"] == f"/jobs/{Job.objects.get().pk}/"


def test_changing_a_field_or_reopening_the_form_makes_a_new_submission(member):
    form = form_at(member, "/jobs/new/")
    for name in "abba":
        form.send(member, JOB | {"name": name})
    form_at(member, "/jobs/new/").send(member, JOB)
    assert "".join(Job.objects.order_by("pk").values_list("name", flat=True)) == "abaa"


def test_a_post_without_a_key_acts_each_time(member):
    assert len({member.post("/jobs/new/", JOB)["Location"] for _ in range(2)}) == 2


def test_a_dry_run_writes_nothing(member):
    form = form_at(member, "/jobs/new/")
    with recorded_writes() as writes:
        assert member.post("/jobs/check/", form.fields | JOB).status_code == 200
    assert writes == []


def test_a_reload_shows_the_same_token_for_two_minutes_and_never_makes_another(member, clock):
    form = form_at(member, "/accounts/tokens/new/")
    secret = Page(form.send(member, {"name": "ci"})).part("secret")
    assert Page(form.send(member, {"name": "ci"})).part("secret") == secret
    receipt = FormReceipt.objects.get()
    stored = str([bytes(receipt.page), bytes(receipt.answer), [each.get_decoded() for each in Session.objects.all()]])
    assert secret not in stored

    clock.advance(minutes=3)
    late = Page(form.send(member, {"name": "ci"}, follow=True))
    assert secret not in late.html
    assert "already been acted on" in late.text
    assert Token.objects.get().matches(secret)
    idempotency.prune_receipts()
    assert FormReceipt.objects.get().page is None
    clock.advance(days=31)
    idempotency.prune_receipts()
    assert not FormReceipt.objects.exists()


def test_the_page_of_a_secret_is_not_repeated_to_another_person_or_after_signing_out(member, visit):
    form = form_at(member, "/accounts/tokens/new/")
    secret = Page(form.send(member, {"name": "ci"})).part("secret")
    cookies = deepcopy(member.cookies)
    member.post("/accounts/logout/")
    member.cookies = cookies
    for other in (member, visit("lead").client, visit().client):
        assert secret not in form.send(other, {"name": "ci"}, follow=True).text


def test_a_double_click_on_a_change_of_password_keeps_the_session(world, visit):
    user = world.user("member")
    user.set_password("the old password")
    user.save()
    member, new = visit("member").client, "a new long password"
    form, cookies = form_at(member, "/accounts/password/"), deepcopy(member.cookies)
    values = {"old_password": "the old password", "new_password1": new, "new_password2": new}
    form.send(member, values)
    member.cookies = cookies
    assert "Your password is changed" in Page(form.send(member, values, follow=True)).text
    assert member.get("/accounts/").status_code == 200


def test_a_write_that_fails_leaves_the_form_unused(member, monkeypatch):
    form = form_at(member, "/jobs/new/")
    with monkeypatch.context() as patch:
        patch.setattr(submit, "request_cycle", lambda cluster_id: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            form.send(member, JOB)
    assert form.send(member, JOB)["Location"] == f"/jobs/{Job.objects.get().pk}/"


def test_a_write_whose_response_was_never_stored_is_not_repeated(member, monkeypatch):
    def crash(*arguments):
        raise OperationalError

    form = form_at(member, "/jobs/new/")
    with monkeypatch.context() as patch:
        patch.setattr(idempotency.FormSubmission, "_store", crash)
        assert form.send(member, JOB)["Location"] == f"/jobs/{Job.objects.get().pk}/"
    monkeypatch.setattr(idempotency, "WAIT_S", 0)
    assert "already been acted on" in Page(form.send(member, JOB, follow=True)).text
    assert Job.objects.count() == 1


@pytest.mark.races
@pytest.mark.django_db(transaction=True)
def test_concurrent_duplicates_act_once_and_get_the_same_response(monkeypatch):
    world, clients = World(), [Client() for _ in range(3)]
    clients[0].force_login(world.user("admin"))
    together, answer = threading.Barrier(len(clients)), idempotency.FormSubmission.answer
    sent = {
        "/jobs/new/": JOB | {"tenant": "vision"},
        "/admin/tiers/new/": {"name": "nightly", "priority": 7, "grace": "1m", "min_run": "0s"},  # a twin is refused
        "/accounts/tokens/new/": {"name": "ci"},
    }

    def after_all_have_found_no_receipt(submission, view):
        return answer(submission, lambda request: (together.wait(60), view(request))[1])

    def send(client, form, values):
        try:
            client.cookies = deepcopy(clients[0].cookies)
            response = form.send(client, values)
            return response.status_code, response.get("Location"), response.content
        finally:
            connection.close()

    monkeypatch.setattr(idempotency.FormSubmission, "answer", after_all_have_found_no_receipt)
    for address, values in sent.items():
        with ThreadPoolExecutor(len(clients)) as pool:
            answers = set(pool.map(send, clients, [form_at(clients[0], address)] * 3, [values] * 3))
        assert len(answers) == 1, address
    assert (Job.objects.count(), Token.objects.count(), FormReceipt.objects.count()) == (1, 1, 3)
