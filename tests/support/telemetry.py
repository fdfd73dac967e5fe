"""A world whose GPU telemetry a test controls."""

from datetime import timedelta

from scheduling import tasks
from tenants.actions.fleet import save_cluster, save_pool, save_tier
from tenants.actor import COMMAND_LINE
from tenants.models import Cluster, Tier
from tests.support.api_client import Api
from tests.support.external import ROOT
from tests.support.http_servers import gauge, matrix
from tests.support.world import World

QUERY = "/api/v1/query"


class TelemetryWorld(World):
    """A `World` that also samples GPU telemetry, from the simulated cluster until `show` is called."""

    def __init__(self, clock, server):
        super().__init__(clock)
        self.server = server
        self.cycle()

    @property
    def cluster(self):
        return Cluster.objects.get()

    def api(self, username):
        return Api(self.token(username))

    def configure(self, **values):
        save_cluster(self.cluster, values, actor=COMMAND_LINE)

    def set_timeout(self, timeout):
        save_tier(Tier.objects.get(name="training"), {"idle_timeout": timeout}, actor=COMMAND_LINE)

    def bar_idle_borrowers(self):
        save_pool(self.pool(), {"idle_bars_borrowing": True}, actor=COMMAND_LINE)

    def start(self, username="member", *, use=None, env=None, **values):
        env = {"SIMULATED_RUNTIME": "30d", **({} if use is None else {"SIMULATED_GPU_USE": str(use)}), **(env or {})}
        job = self.submit(username, env=env, **values)
        self.cycle(times=2)
        job.refresh_from_db()
        return job

    def show(self, gauges):
        """Makes the cluster's telemetry come from a stub Prometheus that serves these gauges."""
        if not self.cluster.prometheus_url:
            self.configure(prometheus_url=self.server.url)
        self.server.pages[QUERY] = matrix(gauges)

    def gauges(self, job, percent):
        """Returns a utilisation gauge for each GPU of the job's live attempt."""
        attempt = job.attempts.live().get()
        return [
            gauge("DEV_GPU_UTIL", percent, node, f"{attempt.key}.{index}", pod)
            for rank, node in enumerate(attempt.nodes)
            for pod in [(job.tenant.namespace, f"{attempt.key}-{rank}")]
            for index in range(job.gpus)
        ]

    def sample(self, minutes=0, every=2):
        """Takes one sample now, or advances the clock by `minutes` and takes one after each step."""
        for _ in range(minutes // every or 1):
            self.clock.now += timedelta(minutes=min(minutes, every))
            tasks.sample(self.cluster.pk)

    def state(self, job):
        job.refresh_from_db()
        return job.state

    def use(self, job):
        return self.api("admin").get(f"jobs/{job.pk}/").json["gpu_use"]


MONITORING = ROOT / "deploy/monitoring"


def simulate_reclaim(site):
    """Has speech reclaim its guarantee, so that vision loses two minutes on 32 GPUs and is left waiting."""
    site.start(workers=4, tier="experiment")
    site.sample(2)
    site.start("neighbour", use=25)
    site.cycle(times=2)
    site.sample(4)
