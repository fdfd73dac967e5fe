"""Every page and GET endpoint on PostgreSQL, with the engine benchmark's fleet and queue as rows and no past."""

from datetime import UTC, datetime

from django.db import connection

from tests.benchmarks.scale.figures import Figure, peak_memory
from tests.benchmarks.scale.pages import empty_portal
from tests.support.engine.generated import NOW, busy_cluster

PATHS = ("/jobs/?state=waiting", "/jobs/?state=running")
ADMIN_PATHS = ("/admin/map/lab/?at=block-01", "/admin/map/lab/?at=block-01/rack-01", "/teams/department-00/")


def measure(size):
    with empty_portal() as clock:
        from scheduling.simulator.figures import percentile
        from tests.benchmarks.scale.visits import time_visits

        visits = visits_of(*build(clock, size))
        time_visits(visits, slowest_views=5)
        times = [visit.p95 for visit in visits]
        yield Figure("the median page", percentile(times, 50), "ms")
        yield Figure("the 95th of a hundred pages", percentile(times, 95), "ms")
        yield Figure("the worst page", max(times), "ms")
        yield Figure("the largest page", max(visit.size for visit in visits if "/api/" not in visit.path) / 1000, "kB")
        yield peak_memory()


def build(clock, size):
    """Stores the busy cluster, and gives its two busiest teams the names and members that the route matrix expects."""
    from tenants.models import Tenant
    from tests.benchmarks.scale.rows import StoredCluster
    from tests.benchmarks.scale.year_old_portal import MEMBERS, live_jobs
    from tests.support.routes import create_route_objects
    from tests.support.world import World

    clock.now = datetime.fromtimestamp(NOW, UTC)
    stored = StoredCluster(busy_cluster(size))
    busiest = sorted(Tenant.objects.teams(), key=lambda team: -team.jobs.count())
    for team, name in zip(busiest, MEMBERS, strict=False):
        Tenant.objects.filter(pk=team.pk).update(name=name)
    world = World(clock, {"tenants": [{"name": name, "members": members} for name, members in MEMBERS.items()]})
    connection.cursor().execute("VACUUM ANALYZE")
    world.cycle()
    ids = create_route_objects(world) | live_jobs() | {"node": stored.cluster.nodes.first().name}
    connection.cursor().execute("VACUUM ANALYZE")
    return world, ids


def visits_of(world, ids):
    from tests.benchmarks.scale.visits import Visit, Visitor, every_path

    return [
        Visit(visitor, path.replace("node-001", ids["node"]))
        for role, plain in every_path(ids).items()
        for visitor in [Visitor(world, role)]
        for path in (*plain, *PATHS, *(ADMIN_PATHS if role == "admin" else ()))
    ]
