import time

import pytest
from django.test import Client
from redis import RedisError

from tenants.actions.access.people import change_own_password, issue_password
from tenants.actor import COMMAND_LINE

CHOSEN = "a longer pass phrase"


@pytest.fixture(autouse=True)
def _behind_a_proxy(world, settings):
    settings.ALLAUTH_TRUSTED_PROXY_COUNT = 1
    change_own_password(CHOSEN, actor=world.actor("admin"))


def attempt(password, forwarded_for, client=None, username="admin"):
    values = {"username": username, "password": password}
    return (client or Client()).post("/accounts/login/", values, headers={"X-Forwarded-For": forwarded_for})


def generated():
    return issue_password({"username": "admin"}, actor=COMMAND_LINE)[1]


def test_the_sixth_guess_is_refused_for_that_address_and_for_a_while(monkeypatch):
    known = Client()
    assert attempt(CHOSEN, "2001:db8::1", known).status_code == 302
    guesses = [attempt("guess", f"198.51.100.{n}, 2001:db8::{n}").status_code for n in range(6)]
    assert guesses == [200] * 5 + [429]
    refused = attempt(CHOSEN, "2001:db8::9", username=" " * 2000 + "admin")
    assert (refused.status_code, refused["Retry-After"]) == (429, "300")

    assert attempt(CHOSEN, "2001:db8::9", known).status_code == 302
    assert attempt(CHOSEN, "192.0.2.1").status_code == attempt(CHOSEN, "nonsense").status_code == 302
    later = time.time() + 301
    monkeypatch.setattr(time, "time", lambda: later)
    assert attempt(CHOSEN, "2001:db8::9").status_code == 302


def test_guesses_from_many_addresses_are_stopped_and_the_admin_still_gets_in(settings):
    settings.ACCOUNT_RATE_LIMITS = settings.ACCOUNT_RATE_LIMITS | {"name": "4/h/key"}
    known, anothers = Client(), Client()
    attempt(CHOSEN, "192.0.2.1", known)
    attempt(issue_password({"username": "member"}, actor=COMMAND_LINE)[1], "192.0.2.1", anothers, "member")
    assert [attempt("guess", f"198.51.100.{n}").status_code for n in range(4)] == [200, 200, 200, 429]

    assert attempt(CHOSEN, "192.0.2.2").status_code == attempt(CHOSEN, "192.0.2.2", anothers).status_code == 429
    assert attempt(CHOSEN, "192.0.2.2", known).status_code == 302
    assert attempt(generated(), "192.0.2.2").status_code == 302


def test_without_a_proxy_the_forwarded_header_is_ignored_and_one_address_cannot_try_every_name(settings):
    settings.ALLAUTH_TRUSTED_PROXY_COUNT = 0
    settings.ACCOUNT_RATE_LIMITS = settings.ACCOUNT_RATE_LIMITS | {"address": "2/5m/key"}
    assert [attempt("guess", f"192.0.2.{n}", username=f"u{n}").status_code for n in range(3)] == [200, 200, 429]


def test_without_redis_only_a_generated_password_is_taken(monkeypatch):
    def refuse(*args, **kwargs):
        raise RedisError

    monkeypatch.setattr("django.core.cache.backends.locmem.LocMemCache.add", refuse)
    assert attempt(CHOSEN, "192.0.2.1").status_code == 429
    assert attempt(generated(), "192.0.2.1").status_code == 302
