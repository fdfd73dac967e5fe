"""Logs the cluster's changes through one watch of etcd, which outlives the API server and misses no revision."""

import json
import threading
import time
from base64 import b64decode, b64encode
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

from tests.end_to_end.chaos.history import PREFIX, Moment
from tests.support.controlplane.plane import ControlPlane
from tests.support.waiting import eventually

EVERYTHING = {"key": b64encode(b"/registry/").decode(), "range_end": b64encode(b"/registry0").decode()}
FOLLOWED = ("/registry/pods/", "/registry/minions/")
NAMESPACE_POLICIES = ("resourcequotas", "limitranges", "networkpolicies")
PAGE = 200


class RecordedPlane(ControlPlane):
    """A control plane whose API server stores JSON in etcd, and compacts nothing."""

    def start(self, name, executable=None, **flags):
        if name == "kube-apiserver":
            flags |= {"storage_media_type": "application/json", "etcd_compaction_interval": 0}
            self.etcd_url = flags["etcd_servers"]
        super().start(name, executable, **flags)


class EtcdLog:
    def __init__(self, plane):
        self._address = urlsplit(plane.etcd_url).netloc
        self.changes, self.revision = [], 0  # to pods and nodes; the latest of any kind
        watch = self._ask("watch", {"create_request": EVERYTHING | {"start_revision": 1}})
        threading.Thread(target=self._follow, args=(watch,), daemon=True).start()

    def objects(self):
        """Returns all of the cluster's objects by key, once the watch has caught up with them."""
        pairs = list(self._pairs())
        latest = max(int(pair["mod_revision"]) for pair in pairs)
        eventually(lambda: self.revision >= latest, "the etcd log to catch up")
        stored = {b64decode(pair["key"]).decode(): b64decode(pair.get("value", "")) for pair in pairs}
        return {key: json.loads(value) for key, value in stored.items() if value.startswith(b"{")}

    def _pairs(self):
        """Yields the keys and values of one revision.

        It reads pages, as etcd's HTTP gateway limits a response to 4 MiB.
        """
        question = EVERYTHING | {"limit": PAGE}
        while True:
            with self._ask("kv/range", question) as answer:
                page = json.load(answer)
            assert "kvs" in page, page
            yield from page["kvs"]
            if not page.get("more"):
                return
            question["key"] = b64encode(b64decode(page["kvs"][-1]["key"]) + b"\0").decode()
            question.setdefault("revision", page["header"]["revision"])

    def _ask(self, route, question):
        connection = HTTPConnection(self._address)
        connection.request("POST", f"/v3/{route}", json.dumps(question), {"Connection": "close"})
        return connection.getresponse()

    def _follow(self, watch):
        with watch, suppress(OSError, HTTPException):  # etcd ends with the run; any sooner, `objects` gives up
            for line in watch:
                for event in json.loads(line).get("result", {}).get("events", ()):
                    pair = event["kv"]
                    key, revision = b64decode(pair["key"]).decode(), int(pair["mod_revision"])
                    if key.startswith(FOLLOWED):
                        obj = None if event.get("type") == "DELETE" else json.loads(b64decode(pair["value"]))
                        self.changes.append((Moment(revision, time.time()), key, obj))
                    self.revision = revision


def job_object_keys(objects):
    """Returns the keys of the objects that exist only for some job."""
    kinds = ("Pod", "Job", "Workload", "PodDisruptionBudget")
    return sorted(
        key
        for key, obj in objects.items()
        if obj["kind"] in kinds or obj["metadata"].get("labels", {}).keys() & {f"{PREFIX}run", f"{PREFIX}job"}
    )


def namespace_policies(objects):
    return {key: obj["spec"] for key, obj in objects.items() if key.split("/")[2] in NAMESPACE_POLICIES}
