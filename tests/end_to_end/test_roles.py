"""Calls every route of the URLconf with every method as each role, and compares the statuses with the route matrix.

The objects in the paths belong to the team vision. The job is member's, the request is lead's, and the token is the
team's.
"""

import json
from http.cookies import SimpleCookie
from urllib.parse import urlencode

from django.db import transaction
from django.test import Client
from django.urls import get_resolver, resolve

from tests.support.pages.reading import Page
from tests.support.routes import PEOPLE, create_route_objects, list_url_patterns, read_matrix
from tests.support.world import recorded_writes

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
FORM = "application/x-www-form-urlencoded"
REFUSED = ("in", "401", "404", "405")


class Caller:
    """Calls pages with a session and the API with a token, and rolls back whatever a call changes."""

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
    rows = list(read_matrix(ids))
    callers = [Caller(world, username) for username in PEOPLE]

    route_of = {path: resolve(path.partition("?")[0]).route for _, path, *_ in rows}
    assert set(list_url_patterns(get_resolver())) - set(route_of.values()) == set(), (
        "these routes are not in the matrix"
    )

    expected, answered = {}, {}
    for method, path, statuses, body in rows:
        expected[method, path] = list(statuses.values())
        answered[method, path] = [caller.status(method, path, body) for caller in callers]
    assert [(*call, *statuses) for call, statuses in answered.items() if statuses != expected[call]] == []

    listed = {(method, route_of[path]) for method, path in expected}
    unlisted = [(method, path) for path in route_of for method in METHODS if (method, route_of[path]) not in listed]
    taken = {call for call in unlisted for caller in (callers[0], callers[-1]) if caller.status(*call) not in REFUSED}
    assert taken == set(), "these methods are not in the matrix"
