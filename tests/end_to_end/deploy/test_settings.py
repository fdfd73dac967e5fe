"""The production settings: HTTPS behind a proxy, and the URLs of PostgreSQL and Redis."""

import runpy
import traceback

import pytest
from django.core.checks import run_checks
from django.core.exceptions import ImproperlyConfigured
from kombu import Connection

from portal.config import services
from tests.support.deploy.chart import HOST
from tests.support.external import ROOT

PASSWORD = "hunter2"
LOGIN = "/accounts/login/"


@pytest.fixture
def configure(monkeypatch, settings):
    """Returns a function that reloads the settings with the given variables, and applies those about HTTPS."""

    def read(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        found = runpy.run_path(ROOT / "portal/settings.py")
        for name, value in found.items():
            if name.startswith(("SECURE_", "SESSION_", "CSRF_", "ALLOWED_HOSTS", "SECRET_KEY")):
                setattr(settings, name, value)
        return found

    return read


def test_an_https_address_is_enough_for_the_deployment_check(configure):
    assert run_checks(tags=["security"], include_deployment_checks=True)

    configure(FAIRWAY_PUBLIC_URL=f"https://{HOST}")
    assert run_checks(tags=["security"], include_deployment_checks=True) == []


@pytest.mark.parametrize("headers", [{"Host": HOST}, {"Host": "127.0.0.1:8000", "X-Forwarded-Proto": "http"}])
def test_requests_through_an_untrusted_proxy_are_not_redirected(configure, client, db, headers):
    configure(FAIRWAY_PUBLIC_URL=f"https://{HOST}")

    answer = client.get(LOGIN, headers=headers)
    assert answer.status_code == 200
    assert answer.cookies["csrftoken"]["secure"]


def test_the_forwarded_proto_header_is_ignored_unless_it_is_configured(configure, client, db):
    configure(FAIRWAY_PUBLIC_URL=f"https://{HOST}")

    assert not client.get(LOGIN, headers={"Host": HOST, "X-Forwarded-Proto": "https"}).wsgi_request.is_secure()


def test_behind_a_trusted_proxy_plain_http_is_redirected(configure, client, db):
    configure(FAIRWAY_PUBLIC_URL=f"https://{HOST}:8443", FAIRWAY_PROXY_HEADER="X-Forwarded-Proto")

    plain = client.get(LOGIN, headers={"Host": HOST, "X-Forwarded-Proto": "http"})
    assert (plain.status_code, plain["Location"]) == (301, f"https://{HOST}:8443{LOGIN}")
    secure = client.get(LOGIN, headers={"Host": HOST, "X-Forwarded-Proto": "https"})
    assert secure.status_code == 200
    assert secure["Strict-Transport-Security"].startswith("max-age=31536000")


def test_the_secret_key_may_begin_with_a_dollar(configure):
    assert configure(FAIRWAY_SECRET_KEY="$abc")["SECRET_KEY"] == "$abc"


@pytest.mark.parametrize(
    ("name", "url"),
    [
        ("DATABASE_URL", f"postgres://fairway:{PASSWORD}/x@db/fairway"),
        ("DATABASE_URL", f"postgres://fairway:12/{PASSWORD}@db/fairway"),
        ("DATABASE_URL", f"postgres://fairway:{PASSWORD}/fairway"),
        ("DATABASE_URL", f"fairway:{PASSWORD}@db/fairway"),
        ("DATABASE_URL", f"host=db password={PASSWORD}"),
        ("REDIS_URL", f"redis://:{PASSWORD}#x@cache"),
        ("REDIS_URL", f"redis://user:12/{PASSWORD}@cache"),
        ("REDIS_URL", f"redis://user:12?{PASSWORD}@cache"),
        ("REDIS_URL", f":{PASSWORD}@cache"),
    ],
)
def test_a_malformed_url_is_refused_without_being_shown(configure, name, url):
    with pytest.raises(ImproperlyConfigured, match=f"{name} must look like") as refusal:
        configure(**{name: url})

    assert PASSWORD not in "".join(traceback.format_exception(refusal.value))


def test_an_encoded_password_and_options_are_kept():
    config = services.parse_database_url("postgres://fairway:a%2Fb%40c@db/fairway?sslmode=require&connect_timeout=9\n")

    assert (config["PASSWORD"], config["OPTIONS"]) == ("a/b@c", {"sslmode": "require", "connect_timeout": 9})


@pytest.mark.parametrize(("query", "mode"), [("", "CERT_REQUIRED"), ("?ssl_cert_reqs=none", "CERT_NONE")])
def test_celery_checks_the_certificate_of_redis_unless_told_not_to(query, mode):
    assert Connection(services.parse_redis_url(f"rediss://:a%2Fb@cache/0{query}")).ssl["ssl_cert_reqs"].name == mode


def test_history_is_kept_for_ever_unless_a_number_of_days_is_given(configure):
    assert configure(FAIRWAY_HISTORY_DAYS="")["FAIRWAY_HISTORY_DAYS"] == 0
    assert configure(FAIRWAY_HISTORY_DAYS="90")["FAIRWAY_HISTORY_DAYS"] == 90
    for written in ("-1", "90d", "0.5"):
        with pytest.raises(ImproperlyConfigured, match="FAIRWAY_HISTORY_DAYS must be a whole number"):
            configure(FAIRWAY_HISTORY_DAYS=written)
