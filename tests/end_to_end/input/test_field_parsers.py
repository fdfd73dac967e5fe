"""Property tests of the parsers of single fields, settings and parameters: each refuses clearly or gives a valid
result.
"""

import os
import shlex
from base64 import b64encode
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from unittest.mock import patch
from urllib.parse import quote, urlsplit

import pytest
from django import forms
from django.core.exceptions import ImproperlyConfigured
from hypothesis import given, settings
from hypothesis import strategies as st
from rest_framework.serializers import ValidationError

from portal.cli.client.credentials import clean_url
from portal.cli.client.exits import Problem
from portal.config import environment, services
from portal.config.services import read_mail_server
from portal.notifications.specs import HostSpec, parse_origin
from scheduling.clusters.telemetry.simulated import read_usage_pattern
from scheduling.forms.layout import Draft
from scheduling.forms.sweep import Grid, Variants
from scheduling.models import Job, Node
from scheduling.reports.scope import MAX_BUCKETS, read_scope
from tenants.actor import COMMAND_LINE
from tenants.errors import Refusal
from tenants.formats.time_zones import format_local_minute, parse_aware_time
from tenants.forms.controls import PairsField
from tenants.specs.fleet import Mix, check_selector, check_url
from tests.support.api_client import Api
from tests.support.bad_input.strategies import mutated_text, reusing_fixtures

URLS = mutated_text("https://hooks.example.com:8443/a/b", "http://[2001:db8::1]:9090")
variables = st.sampled_from(["A", "LR", "b_2"])
one_line = st.text(st.characters(codec="utf-8", exclude_characters="\0\r\n") | st.sampled_from("=,'\"\\ \x0c\u2028"))


def in_environment(**values):
    return patch.dict(os.environ, {name: value.replace("\0", "") for name, value in values.items()})


@given(st.dictionaries(variables, one_line, min_size=1))
def test_pairs_and_variants_keep_their_values(pairs):
    assert PairsField(strip=False).clean("\r\n".join(map("=".join, pairs.items()))) == pairs
    assert Variants().clean("\r\n".join([shlex.join(map("=".join, pairs.items()))] * 2)) == [pairs] * 2


@given(st.lists(one_line.map(str.strip).filter(bool), min_size=1, max_size=4))
def test_a_grids_quoted_values_are_kept(values):
    assert Grid().clean("A=" + ", ".join('"{}"'.format(value.replace('"', '""')) for value in values)) == {"A": values}


@pytest.mark.parametrize("control", [PairsField(), Grid(), Variants()], ids=lambda control: type(control).__name__)
@given(mutated_text("A=1, \"2, 3\"\nB='x y' C=z"))
def test_a_multiline_field_is_refused_or_holds_no_nul(control, text):
    with suppress(forms.ValidationError):
        assert "\\x00" not in repr(control.clean(text))


@given(st.lists(st.tuples(st.integers(1, 2), st.sampled_from(["1g.10gb", "1g.10gb+me", "3g.40gb"])), max_size=3))
def test_a_mig_mix_adds_up_its_profiles(terms):
    counts = Counter(name for count, name in terms for _ in range(count))
    assert Mix().run_validation(" + ".join(f"{count} x {name}" for count, name in terms)) == counts


@given(mutated_text("3g.40gb + 4 x 1g.10gb"))
def test_no_part_of_a_mig_mix_is_silently_dropped(text):
    with suppress(ValidationError):
        mix = Mix().run_validation(text)
        assert "?" in mix or all(name in mix for name in ("3g.40gb", "1g.10gb") if f" {name} " in f" {text} ")


@given(mutated_text("3g.40gb 1g.10gb 1g.10gb"))
def test_a_draft_layout_is_refused_or_fits_its_card(text):
    with suppress(Refusal):
        draft = Draft.read(Node(name="n", model="H100-80GB", gpus=1), [text])
        assert sum(int(profile[0]) for profile in draft.mixes[0]) <= 7


@given(URLS)
def test_an_origin_names_the_host_that_would_be_called(url):
    with suppress(ValidationError):
        origin = parse_origin(url)
        assert (parse_origin(origin), urlsplit(origin).hostname) == (origin, urlsplit(url).hostname)


@given(mutated_text("hooks.example.com:8443"))
def test_an_allowed_host_is_an_origin(text):
    spec = HostSpec(data={"host": text})
    assert not spec.is_valid() or parse_origin(spec.validated_data["host"]) == spec.validated_data["host"]


@pytest.mark.parametrize(("check", "refusal"), [(check_url, ValidationError), (clean_url, Problem)])
@given(URLS)
def test_an_accepted_url_has_a_host_and_no_password(check, refusal, url):
    with suppress(refusal):
        parts = urlsplit(check(url))
        assert (bool(parts.hostname), parts.username, parts.query) == (True, None, "")


@given(mutated_text('{cluster="lab", node=~"a\\"b"}'))
def test_a_selector_cannot_close_its_braces(text):
    with suppress(ValidationError):
        outside_quotes = check_selector(text).replace("\\\\", "").replace('\\"', "").split('"')[::2]
        assert not set("".join(outside_quotes)) & set("{}()[]#")


@pytest.mark.parametrize(
    ("read", "url"),
    [
        (services.parse_database_url, "postgres://u:hunter2@db:5432/f?sslmode=require"),
        (services.parse_redis_url, "rediss://:hunter2@r:1/0"),
    ],
)
@pytest.mark.filterwarnings("error")  # a library's warning would show it too
@given(st.data())
def test_no_refusal_of_a_servers_url_shows_its_password(read, url, data):
    try:
        read(data.draw(mutated_text(url)))
    except ImproperlyConfigured as refusal:
        assert "hunter2" not in str(refusal)  # noqa: PT017


@given(mutated_text("587", "1.5"))
def test_a_numeric_setting_is_refused_or_in_range(text):
    with suppress(ImproperlyConfigured):
        given = {"FAIRWAY_SMTP_HOST": "mail", "FAIRWAY_MAIL_FROM": "a@example.com", "FAIRWAY_SMTP_PORT": text}
        assert 0 < read_mail_server(given).port < 2**16
    with in_environment(A=text):
        with suppress(ImproperlyConfigured):
            assert 1 <= environment.get_int("A", 1, minimum=1) <= 10_000
        with suppress(ImproperlyConfigured):
            assert 0 < environment.get_seconds("A", 1) <= 3600


@given(URLS)
def test_an_issuer_or_a_public_address_is_refused_or_has_a_host(url):
    with in_environment(FAIRWAY_OIDC_CLIENT_ID="fairway", A=url):
        with suppress(ImproperlyConfigured):
            assert services.read_providers(url)
            assert urlsplit(url).scheme == "https"
        with suppress(ImproperlyConfigured):
            assert urlsplit(environment.get_url("A")).hostname


@given(mutated_text("2026-03-02T09:30:00+01:00", "9999-12-31T23:59-12:00", "0001-01-01T00:00+14:00"))
def test_any_time_that_is_parsed_can_be_formatted(text):
    moment = parse_aware_time(text)
    assert moment is None or format_local_minute(moment).endswith("UTC")


@given(mutated_text("50%"), mutated_text("79"), mutated_text("2m"), st.integers(0, 2))
def test_simulated_gpu_use_settings_are_refused_or_in_range(use, xid, idle, which):
    setting = [("SIMULATED_GPU_USE", use), ("SIMULATED_XID", xid), ("SIMULATED_IDLE_AFTER", idle)][which]
    with suppress(ValueError):
        assert 0 <= read_usage_pattern(dict([setting]), "r1").busy <= 1


PERIODS = {"period": "14d", "start": "2026-02-01T00:00", "end": "2026-03-01T00:00+01:00", "time_zone": "Asia/Kolkata"}


@reusing_fixtures
@given(st.fixed_dictionaries({}, optional={name: st.just(text) | mutated_text(text) for name, text in PERIODS.items()}))
def test_a_period_is_refused_or_is_in_the_past_and_bounded(db, parameters):
    now = datetime(2026, 3, 29, 12, tzinfo=UTC)
    with suppress(Refusal):
        period = read_scope(parameters, COMMAND_LINE, now).period
        assert period.end - period.step.length * (MAX_BUCKETS + 1) <= period.start < period.end <= now


@settings(reusing_fixtures, max_examples=30)
@given(mutated_text("o=1&r=1&p=12"), mutated_text("1.20"))
def test_a_cursor_is_followed_or_refused(world, of_list, of_log):
    api, job = Api(world.token("admin")), Job.objects.first() or world.submit()
    for path, cursor in (("jobs/", b64encode(of_list.encode())), (f"jobs/{job.pk}/logs/follow/", of_log)):
        answer = api.get(f"{path}?cursor={quote(cursor)}")
        assert answer.status == 200 or answer.problem == (400, "invalid", "cursor")
