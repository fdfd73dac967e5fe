"""One test, since Prometheus takes five seconds to begin scraping and each worker would start its own."""

import json
import re

import pytest

from scheduling.clusters.telemetry.dcgm import read_dcgm
from scheduling.clusters.telemetry.prometheus import Prometheus
from scheduling.clusters.telemetry.readings import TelemetryUnavailable
from scheduling.models import GpuFault, TelemetryStatus
from tests.support.http_servers import EXPORTER_POD, exposition, gauge, real_prometheus
from tests.support.telemetry import MONITORING, simulate_reclaim
from tests.support.waiting import eventually

JOBS = {
    "operator": {"labels": EXPORTER_POD | {"cluster": "lab"}},
    "honouring": {"labels": EXPORTER_POD | {"cluster": "edge"}, "honor_labels": True},
    "fairway": {},
}
NEWER = {"host_label": "hostname"}


def slice_of(instance, profile):
    return {"GPU_I_ID": instance, "GPU_I_PROFILE": profile, **NEWER}


def test_a_real_prometheus_scrapes_an_exporter_and_the_portal(site, server, client, tmp_path):
    simulate_reclaim(site)
    job = site.tenant("speech").jobs.get()
    [node] = job.attempts.get().nodes
    scraped = client.get("/metrics", headers={"Authorization": f"Bearer {site.token('admin')}"})
    lab = [*site.gauges(job, 75), gauge("DEV_GPU_UTIL", 10, "node-004", 0), gauge("DEV_XID_ERRORS", 95, "node-004", 0)]
    edge = [
        gauge("DEV_GPU_UTIL", 0, node, 0, ("a", "busy"), **slice_of("1", "3g.40gb")),
        gauge("PROF_GR_ENGINE_ACTIVE", 0.5, node, 0, ("a", "busy"), **slice_of("1", "3g.40gb")),
        gauge("DEV_FB_USED", 2048, node, 0, ("a", "busy"), **slice_of("1", "3g.40gb")),
        gauge("DEV_GPU_UTIL", 0, node, 0, ("a", "unprofiled"), **slice_of("2", "1g.10gb")),
        gauge("DEV_GPU_UTIL", "NaN", node, 1, ("a", "blank"), **NEWER),
        gauge("DEV_XID_ERRORS", 79, node, 1, **NEWER),
    ]
    pages = {"operator": exposition(lab), "honouring": exposition(edge), "fairway": scraped.text}
    server.pages = {f"/{name}": (200, text) for name, text in pages.items()}

    with real_prometheus(tmp_path, server, JOBS) as prometheus:
        site.configure(prometheus_url=prometheus.url, prometheus_selector='cluster="lab"')
        site.sample()
        assert (site.use(job)["used"], site.use(job)["simulated"]) == (6, False)
        assert TelemetryStatus.objects.get().nodes == {node: 6, "node-004": 0.1}
        assert list(GpuFault.objects.values_list("node__name", "xid")) == [("node-004", 95)]

        [mig] = read_dcgm(prometheus, 'cluster="edge"').readings
        assert (mig.node, mig.pod, mig.busy, mig.share, mig.memory_bytes) == (node, ("a", "busy"), 0.5, 3 / 7, 2**31)
        assert read_dcgm(prometheus, 'cluster="none"').readings == ()
        with pytest.raises(TelemetryUnavailable, match="400, bad_data"):
            read_dcgm(prometheus, 'cluster=~"("')
        with pytest.raises(TelemetryUnavailable, match="404, with no query result"):
            read_dcgm(Prometheus(f"{prometheus.url}/wrong"))

        # A quantile needs a start between two scrapes.
        eventually(lambda: prometheus.query("count_over_time(fairway_gpus[1m]) > 1"), "a second scrape")
        site.configure(prometheus_url="")
        site.start("neighbour", gpus=1)
        site.sample()
        scraped = client.get("/metrics", headers={"Authorization": f"Bearer {site.token('admin')}"})
        server.pages["/fairway"] = 200, scraped.text
        eventually(lambda: prometheus.query("fairway_tenant_wait_seconds_count == 2"), "the new figures")
        assert [query for query in dashboard_queries() if not prometheus.query(query)] == []
        alerting = set(re.findall(r"fairway_\w+", (MONITORING / "alerts.yaml").read_text()))
        assert [name for name in alerting if not prometheus.query(f"last_over_time({name}[1m])")] == []


def dashboard_queries():
    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "query":
            metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
            yield f'{metric}{{{label}!=""}}'
    for panel in dashboard["panels"]:
        yield from (re.sub(r"\$(tenant|pool)", ".*", target["expr"]) for target in panel["targets"])
