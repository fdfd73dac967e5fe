"""Provides the source of the checkpoint helper, and the ConfigMap from which workers mount it."""

from functools import cache
from importlib.resources import files

from scheduling.manifests.names import metadata
from scheduling.pods import Manifest

HELPER_FILE = "fairway_checkpoint.py"
HELPER_MAP = "fairway-helper"  # the ConfigMap that holds it, in each team's namespace


@cache
def helper_source() -> str:
    return files("scheduling").joinpath(HELPER_FILE).read_text(encoding="utf-8")


def helper_map(owner: str, namespace: str) -> Manifest:
    meta = metadata(owner, HELPER_MAP, namespace=namespace)
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": {HELPER_FILE: helper_source()}}
