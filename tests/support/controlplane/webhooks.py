"""Admission webhooks that last for one test."""

import json
from base64 import b64encode
from contextlib import contextmanager

from tests.support.controlplane.client import GROUPS, refuses
from tests.support.waiting import eventually


class Denied(Exception):
    pass


def webhook(plane, url, plurals, operations, **fields):
    rules = []
    for plural in plurals:
        group, _, version = GROUPS.get(plural.split("/")[0], "v1").rpartition("/")
        rules.append({"apiGroups": [group], "apiVersions": [version], "resources": [plural], "operations": operations})
    return {
        "name": f"{url.rpartition('/')[2]}.fairway.test",
        "clientConfig": {"url": url, "caBundle": b64encode(plane.certificate.read_bytes()).decode()},
        "rules": rules,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        **fields,
    }


def serve_webhook(plane, name, review):
    """Serves `review` as an admission webhook, and returns its URL.

    `review` may change the object, or raise `Denied`.
    """

    def route(_parts, _query, body):
        asked = json.loads(body)
        request, before = asked.pop("request"), json.loads(body)["request"]["object"] or {}
        response = {"uid": request["uid"], "allowed": True}
        try:
            review(request)
        except Denied as denial:
            response |= {"allowed": False, "status": {"code": 403, "message": str(denial)}}
        else:
            changed = {key: value for key, value in (request["object"] or {}).items() if before.get(key) != value}
            if patch := [{"op": "add", "path": f"/{key}", "value": value} for key, value in changed.items()]:
                response |= {"patchType": "JSONPatch", "patch": b64encode(json.dumps(patch).encode()).decode()}
        return 200, json.dumps({**asked, "response": response})

    plane.server.routes[name] = route
    return f"{plane.server.url}/{name}"


@contextmanager
def registered_webhooks(plane, plural, name, webhooks):
    """Registers the webhooks for the length of the block.

    The API server applies a configuration a moment after it changes, so this waits on a marker webhook.
    """
    marker = f"marker-{name}"
    only = [{"name": "marker", "expression": f"object.metadata.name == '{marker}'"}]
    hook = webhook(plane, serve_webhook(plane, marker, _deny), ["configmaps"], ["CREATE"], matchConditions=only)

    def in_force():
        return refuses(plane.client, "configmaps", {"metadata": {"name": marker, "namespace": "default"}})

    configuration = plane.client.create(plural, {"metadata": {"name": name}, "webhooks": [*webhooks, hook]})
    try:
        eventually(in_force, f"{name} to be in force")
        yield
    finally:
        plane.client.delete(plural, configuration)
        eventually(lambda: not in_force(), f"{name} to be gone")


def _deny(_request):
    raise Denied("a marker")
