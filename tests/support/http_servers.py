"""HTTP servers on loopback: a stub with set responses, helpers that make it a dcgm-exporter, and a real Prometheus."""

import json
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from scheduling.clusters.telemetry.prometheus import Prometheus
from scheduling.clusters.telemetry.readings import TelemetryUnavailable
from tests.support.external import free_port, program
from tests.support.waiting import eventually

# As the GPU Operator's ServiceMonitor labels its target.
EXPORTER_POD = {"namespace": "gpu-operator", "pod": "nvidia-dcgm-exporter-x7k2p", "container": "exporter"}


class StubServer(ThreadingHTTPServer):
    """Records requests, and answers from `pages`, which maps a path to its status and text. Any other path is a 404."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.address}"
        self.pages, self.requests = {}, []


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers.get("Authorization")))
        status, text = self.server.pages.get(self.path.partition("?")[0], (404, "404 page not found\n"))
        with suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@contextmanager
def stub_server():
    with StubServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def gauge(metric, value, node, gpu, pod=None, *, host_label="Hostname", **more):
    """Returns the name, labels and value of one series, as dcgm-exporter gives it."""
    labels = {"gpu": str(gpu), "UUID": f"GPU-{node}-{gpu}", "modelName": "NVIDIA H100 80GB HBM3", host_label: node}
    workload = {"namespace": pod[0], "pod": pod[1], "container": "worker"} if pod else {}
    return f"DCGM_FI_{metric}", labels | workload | more, value


def exposition(gauges):
    """Returns the gauges in Prometheus's text format."""
    lines = (
        f"{name}{{{','.join(f'{key}={json.dumps(text)}' for key, text in labels.items())}}} {value}\n"
        for name, labels, value in gauges
    )
    return "".join(sorted(lines))


def matrix(gauges):
    """Returns Prometheus's response to a query for these gauges. A value that is a list is several samples."""
    result = [
        {
            "metric": {"__name__": name, **labels},
            "values": [[at, str(one)] for at, one in enumerate(value if isinstance(value, list) else [value])],
        }
        for name, labels, value in gauges
    ]
    return 200, json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}})


@contextmanager
def real_prometheus(folder, target, jobs):
    """Runs Prometheus, and yields a client of it.

    Each scrape job in `jobs` reads the path of its own name on `target`, and may have settings of its own.
    """
    configs = [
        {
            "job_name": name,
            "metrics_path": f"/{name}",
            "honor_labels": options.get("honor_labels", False),
            "static_configs": [{"targets": [target.address], "labels": options.get("labels", {})}],
        }
        for name, options in jobs.items()
    ]
    config, address = folder / "prometheus.yml", f"127.0.0.1:{free_port()}"
    config.write_text(json.dumps({"global": {"scrape_interval": "250ms"}, "scrape_configs": configs}))
    options = [f"--config.file={config}", f"--storage.tsdb.path={folder / 'data'}", f"--web.listen-address={address}"]
    with (folder / "log").open("w") as log:
        process = subprocess.Popen([program("prometheus"), *options], stdout=log, stderr=log)
    client = Prometheus(f"http://{address}")

    def is_scraping():
        assert process.poll() is None, (folder / "log").read_text()
        with suppress(TelemetryUnavailable):
            return len(client.query("up")) == len(jobs)

    try:
        eventually(is_scraping, "Prometheus to scrape")
        yield client
    finally:
        process.kill()
        process.wait()
