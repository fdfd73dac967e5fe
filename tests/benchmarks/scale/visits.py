"""Times GET requests from Django's outermost middleware inwards, one at a time, as an admin and as a team's lead."""

import sys
import time
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import islice

from django.core.cache import cache
from django.test import Client
from django.urls import Resolver404, get_resolver, resolve

from scheduling.reports.archive.volumes import volume_cache
from scheduling.simulator.figures import percentile
from tests.support.routes import list_url_patterns, read_matrix

ROLES = ("admin", "lead")
VIEWS, SLOWEST = 3, 10
CSV_LINES = 3  # the byte order mark, the header and the first row


def every_path(ids):
    """Returns, by role, each path of the route matrix that the role may GET. The matrix must cover the URLconf."""
    rows = list(read_matrix(ids))
    missed = set(list_url_patterns(get_resolver()))
    for _, path, *_ in rows:
        with suppress(Resolver404):
            missed.discard(resolve(path.partition("?")[0]).route)
    assert not missed, missed
    waiting = [f"{prefix}/jobs/{ids['waiting']}/" for prefix in ("", "/api/v1")]
    return {
        role: waiting + [path for method, path, statuses, _ in rows if (method, statuses[role]) == ("GET", "200")]
        for role in ROLES
    }


class Visitor:
    def __init__(self, world, role):
        self.role, self.browser = role, Client(SERVER_NAME="localhost")
        self.program = Client(SERVER_NAME="localhost", headers={"Authorization": f"Bearer {world.token(role)}"})
        self.browser.force_login(world.user(role))

    def get(self, path):
        """Fetches the path, and returns the number of bytes read: all of a page, or a CSV file up to its first row."""
        response = (self.program if path.startswith(("/api/", "/metrics")) else self.browser).get(path)
        assert response.status_code == 200, f"{path} as {self.role}: {response.status_code}"
        if not response.streaming:
            return len(response.content)
        with closing(response):  # as a server does when its client has left
            return sum(map(len, islice(response, CSV_LINES)))


@dataclass
class Visit:
    visitor: Visitor
    path: str
    first_ms: float = 0  # with none of the archive in the process's memory
    later_ms: list = field(default_factory=list)
    size: int = 0

    def __str__(self):
        return f"{self.path} as {self.visitor.role}"

    @property
    def p95(self):
        return percentile(self.later_ms, 95)

    def view(self):
        cache.clear()
        began = time.perf_counter()
        self.size = self.visitor.get(self.path)
        return 1000 * (time.perf_counter() - began)

    def repeat_until(self, views):
        self.later_ms += [self.view() for _ in range(views - len(self.later_ms))]


def time_visits(visits, slowest_views=20):
    """Times each visit, and repeats the slowest more often, as they decide the figures."""
    for visit in visits:
        volume_cache.clear()
        visit.first_ms = visit.view()
        visit.repeat_until(VIEWS)
    for visit in _slowest(visits):
        visit.repeat_until(slowest_views)
    for visit in _slowest(visits):
        print(f"{visit.p95:7,.0f} ms {visit.size / 1000:6,.0f} kB  {visit}", file=sys.stderr)


def _slowest(visits):
    return sorted(visits, key=lambda visit: -visit.p95)[:SLOWEST]
