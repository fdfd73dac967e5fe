"""Injected text in each field and parameter of each route is refused or accepted, and never breaks the portal."""

import json
from contextlib import contextmanager
from urllib.parse import quote, urlencode

import pytest
from django.db import transaction

from tests.support.api_client import Api
from tests.support.bad_input.injection import LINE, LINES, NUL, InjectedMarkup, Schema, matrix_rows
from tests.support.pages.reading import Page
from tests.support.routes import create_route_objects

pytestmark = pytest.mark.slow
each_text = pytest.mark.parametrize("text", [LINE, LINES, NUL], ids=["line", "lines", "nul"])


@pytest.fixture
def ids(world, settings):
    settings.FAIRWAY_REQUESTS_A_MINUTE = 0
    return create_route_objects(world)


@contextmanager
def rolled_back():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


@each_text
def test_injected_text_in_any_api_field_causes_no_server_error(world, ids, text):
    api, schema, taken, tried = Api(world.token("admin")), Schema(), [], 0
    for method, path, valid in matrix_rows(ids):
        if not path.startswith("/api/v1/") or "?" in path:
            continue
        calls = [(f"{path}?{urlencode({name: text})}", valid) for name in schema.parameters(method, path)]
        calls += [(path, body) for body in schema.bodies(method, path, valid, text)]
        for url, body in calls:
            with rolled_back():
                answer = api.call(method, url.removeprefix("/api/v1/"), body or None)
            tried += 1
            if answer.status >= 400:
                assert answer.problem[0] < 500, (url, body)
            elif json.dumps(text)[1:-1] in json.dumps(body):
                taken.append((url, body))
    assert tried > 400
    assert (taken == []) if text == NUL else len(taken) > 20


@each_text
def test_injected_text_in_any_form_or_query_string_stays_text(world, ids, visit, text):
    browser, marked, tried = visit("admin").client, [], 0
    for method, path, valid in matrix_rows(ids):
        if path.startswith("/api/") or path == "/accounts/logout/":
            continue
        with rolled_back():
            page = None if (blank := browser.get(path)).streaming else Page(blank)
        fields = (page.fields if page else {}) | valid
        for name in fields.keys() - {"csrfmiddlewaretoken", "form_key"}:
            with rolled_back():
                if method == "GET":
                    answer = browser.get(f"{path}{'&' if '?' in path else '?'}{urlencode({name: text})}")
                else:
                    answer = browser.post(path, fields | {name: text}, follow=True)
            tried += 1
            assert answer.status_code < 500, (path, name)
            marked += [(path, name)] if not answer.streaming and InjectedMarkup(answer.text).found else []
    assert (marked, tried > 400) == ([], True)


@each_text
def test_injected_text_as_a_name_in_a_path_gives_404(world, ids, visit, text):
    browser = visit("admin", headers={"Authorization": f"Bearer {world.token('admin')}"}).client
    for method, path, _ in matrix_rows(ids):
        for name in {"vision", "lab", "h100", "training", "member", "viewer", "node-001"} & set(path.split("/")):
            answer = browser.generic(method, path.replace(f"/{name}/", f"/{quote(text.replace('/', ''))}/"))
            assert answer.status_code == 404, path
            assert answer["Content-Type"].endswith("json") or not InjectedMarkup(answer.text).found, path
