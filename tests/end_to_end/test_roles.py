"""Who may do what: every route of the URLconf, with every method, as each kind of person.

The things in the paths are vision's. The job is member's, the request is lead's, and the token is the team's.
"""

import json
from http.cookies import SimpleCookie
from urllib.parse import urlencode

from django.db import transaction
from django.test import Client
from django.urls import get_resolver, resolve

from tests.support.pages.reading import Page
from tests.support.routes import BODIES, MATRIX, PEOPLE, create_route_objects, list_url_patterns
from tests.support.world import recorded_writes

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
FORM = "application/x-www-form-urlencoded"
REFUSED = ("in", "401", "404", "405")


class Caller:
    """Uses a session for pages and a token for the API. Whatever a call changes is undone."""

    def __init__(self, world, username):
        self.browser, self.program = Client(), Client()
        if username:
            self.browser.force_login(world.user(username))
            self.program = Client(headers={"Authorization": f"Bearer {world.token(username)}"})
        self.cookies = {name: cookie.value for name, cookie in self.browser.cookies.items()}

    def status(self, method, path, body=None):
        self.browser.cookies = SimpleCookie(self.cookies)
        with transaction.atomic(), recorded_writes() as writes:
            if path.startswith("/api/"):
                response = self.program.generic(method, path, json.dumps(body or {}), "application/json")
            else:
                response = self.browser.generic(method, path, urlencode(body or {}), FORM)
                if method == "POST" and 'id="question"' in response.text:
                    response = self.browser.post(path, Page(response).confirmation_data)
            transaction.set_rollback(True)
        if method == "GET":
            assert [sql for sql in writes if "last_used_at" not in sql] == [], f"GET {path} wrote"
        return "in" if response.get("Location", "").startswith("/accounts/login/") else str(response.status_code)


def test_every_route_answers_each_role_as_the_matrix_says(world):
    ids = create_route_objects(world)
    rows = [line.format(**ids).split() for table in MATRIX for line in table.read_text().splitlines()[1:]]
    callers = [Caller(world, username) for username in PEOPLE]

    route_of = {path: resolve(path.partition("?")[0]).route for _, path, *_ in rows}
    assert set(list_url_patterns(get_resolver())) - set(route_of.values()) == set(), (
        "these routes are not in the matrix"
    )

    expected, answered = {}, {}
    for method, path, *cells in rows:
        statuses, body = cells[: len(PEOPLE)], cells[len(PEOPLE) :]
        expected[method, path] = statuses
        answered[method, path] = [caller.status(method, path, body and BODIES[body[0]]) for caller in callers]
    assert [(*call, *statuses) for call, statuses in answered.items() if statuses != expected[call]] == []

    listed = {(method, route_of[path]) for method, path in expected}
    unlisted = [(method, path) for path in route_of for method in METHODS if (method, route_of[path]) not in listed]
    taken = {call for call in unlisted for caller in (callers[0], callers[-1]) if caller.status(*call) not in REFUSED}
    assert taken == set(), "these methods are not in the matrix"
