"""The changes that a watch was not there for. An API server keeps the last minute or two of them."""

import re
from collections.abc import Iterator

from scheduling.clusters.kubernetes.client.api import Api, Kind
from scheduling.clusters.kubernetes.client.connection import Expired
from scheduling.clusters.kubernetes.client.objects import version_key
from scheduling.manifests.names import Manifest

OLDEST_KEPT = re.compile(r"too old resource version: \d+ \((\d+)\)")
MOST_WATCHES = 5  # of a second each


def replay_events(api: Api, kind: Kind, since: str, until: str, labels: str = "") -> Iterator[tuple[str, Manifest]]:
    """From one version to the other, or as much of that as the server still has."""
    for _ in range(MOST_WATCHES):
        began = since
        if version_key(since) >= version_key(until):
            return
        try:
            for change, obj in api.watch(kind, since, labels=labels, seconds=1):
                since = obj["metadata"]["resourceVersion"]
                if version_key(since) > version_key(until):
                    return
                if change != "BOOKMARK":
                    yield change, obj
        except Expired as error:
            since = oldest[1] if (oldest := OLDEST_KEPT.search(str(error))) else since
        if since == began:
            return
