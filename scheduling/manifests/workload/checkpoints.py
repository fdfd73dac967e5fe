"""Provides the checkpoint helper, and gives a kubectl job what a portal job finds in its variables and /etc/fairway.

Kueue can add only labels and annotations to a kubectl job's pods. So the author mounts one volume, which holds the
pod's annotations and a Secret of the namespace. The token is in the Secret, since cluster-wide roles read annotations.
"""

import json
from base64 import b64encode
from functools import cache
from importlib.resources import files

from scheduling.manifests.desired import PlacedRole, RunRef, Workload
from scheduling.manifests.names import PREFIX, metadata
from scheduling.manifests.workload.environment import fairway_variables
from scheduling.pods import Manifest

HELPER_FILE = "fairway_checkpoint.py"
HELPER_MAP = "fairway-helper"  # the ConfigMap that holds it, in each team's namespace
SECRET = "fairway-checkpoints"  # the helper, and the token of each running attempt
ANNOTATIONS_FILE = "annotations"
# On a pod template, by the part of a portal job's `checkpoint` that each stands for.
POLICY_ANNOTATIONS = {name: f"{PREFIX}checkpoint-{name.replace('_', '-')}" for name in ("path", "every", "on_notice")}
VOLUME_SOURCES: list[Manifest] = [
    {"secret": {"name": SECRET}},
    {"downwardAPI": {"items": [{"path": ANNOTATIONS_FILE, "fieldRef": {"fieldPath": "metadata.annotations"}}]}},
]


@cache
def helper_source() -> str:
    return files("scheduling").joinpath(HELPER_FILE).read_text(encoding="utf-8")


def helper_map(owner: str, namespace: str) -> Manifest:
    meta = metadata(owner, HELPER_MAP, namespace=namespace)
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": {HELPER_FILE: helper_source()}}


def variables_annotation(workload: Workload, role: PlacedRole) -> str:
    """Returns, as JSON, the variables that the helper would find in a portal job's environment."""
    variables = {name: value for name, value in fairway_variables(workload, role).items() if isinstance(value, str)}
    return json.dumps(variables | {"FAIRWAY_TOKEN_FILE": token_key(workload.ref.key)})


def secret(owner: str, ref: RunRef, token: str) -> Manifest:
    """Returns the Secret with the helper and one run's token."""
    files = {HELPER_FILE: helper_source(), token_key(ref.key): token}
    data = {name: b64encode(text.encode()).decode() for name, text in files.items()}
    meta = metadata(owner, SECRET, namespace=ref.namespace)
    return {"apiVersion": "v1", "kind": "Secret", "metadata": meta, "data": data}


def token_key(run: str) -> str:
    """Names a run's token in the Secret."""
    return f"token-{run}"
