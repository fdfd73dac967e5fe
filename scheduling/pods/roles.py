"""Builds a job's roles, each with the pod template that the job's own fields and `pod` describe."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from scheduling.engine.types import DEFAULT_ROLE
from scheduling.pods import Manifest
from scheduling.pods.job_fields import MERGED, POD, list_fields
from scheduling.pods.merge import merged
from scheduling.pods.requests import MAIN_CONTAINER, format_quantity, pod_requests
from tenants.formats.labels import LABEL_KEY, LABEL_VALUE, RESERVED_LABEL
from tenants.formats.units import format_bytes
from tenants.hardware.accelerators import SHARED

RoleEntry = dict[str, Any]  # as `Job.set_roles` takes it

SCRATCH_DIR = "/scratch"
ROLE_FIELDS = list_fields(POD)  # the fields of a job that its roles inherit, and may override
MERGED_FIELDS = list_fields(MERGED)

OTHER_LABELS = "fairway.internal/labels"  # an annotation, for those of a job's labels that a pod cannot carry


@dataclass(frozen=True)
class RoleTemplate:
    """A number of equal workers of one job: what Kueue calls a pod set."""

    name: str
    workers: int
    gpus: int  # of each worker; slices, if the job asks for those
    template: Manifest  # a PodTemplateSpec


def build_roles(
    fields: Mapping[str, Any], entries: list[dict[str, Any]], labels: Mapping[str, str]
) -> list[RoleTemplate]:
    """Builds a job's roles from its ROLE_FIELDS and its stored role entries.

    An entry has a name and either the fields that it overrides or, if it was read from a manifest, `workers`, `gpus`
    and a whole `template`, whose pods do not get those of the job's labels that `without_labels` names.
    """
    marks, roles = _build_metadata(labels), []
    for entry in entries or [{"name": DEFAULT_ROLE}]:
        own: dict[str, Any] = {**fields, **entry}
        own |= {name: {**(fields[name] or {}), **entry.get(name, {})} for name in MERGED_FIELDS}
        if "template" in entry:
            passed = {key: value for key, value in labels.items() if key not in entry.get("without_labels", ())}
            template = merged(_build_metadata(passed), entry["template"])
        else:
            template = merged(marks, build_template(own), fields["pod"], entry.get("pod", {}))
        roles.append(RoleTemplate(entry["name"], own["workers"], own["gpus"], template))
    return roles


def build_role_entry(name: str, workers: int, template: Manifest, is_gpu: Callable[[str], bool]) -> RoleEntry:
    """Returns the stored form of a role that is given as a whole pod template.

    `is_gpu` tells which of the resources that the template requests are charged as GPUs.
    """
    gpus = sum(count for resource, count in pod_requests(template["spec"]).items() if is_gpu(resource))
    return {"name": name, "workers": workers, "gpus": gpus, "template": template}


def slice_fields(device: str) -> dict[str, Any]:
    """Returns the fields with which a job asks for this device."""
    return {"shared": device.startswith(SHARED), "mig": "" if device.startswith(SHARED) else device}


def with_variables(template: Manifest, variables: Mapping[str, str]) -> Manifest:
    """Returns the template with these variables set in each of its containers, in place of any of the same name."""
    env = [{"name": name, "value": escape_expansion(value)} for name, value in variables.items()]
    containers = [{"name": container["name"], "env": env} for container in template["spec"]["containers"]]
    return merged(template, {"spec": {"containers": containers}}) if env else template


def escape_expansion(text: str) -> str:
    """Escapes text for a command or a variable, in which Kubernetes would expand `$(NAME)` and `$$`."""
    return text.replace("$", "$$")


def _build_metadata(labels: Mapping[str, str]) -> Manifest:
    """Returns a layer with a job's labels. Those that a pod cannot carry go in an annotation."""
    valid = {
        key: value
        for key, value in labels.items()
        if re.fullmatch(LABEL_KEY, key) and re.fullmatch(f"({LABEL_VALUE})?", value)
        if not re.fullmatch(RESERVED_LABEL, key)
    }
    others = {key: value for key, value in labels.items() if key not in valid}
    annotations = {OTHER_LABELS: json.dumps(others, sort_keys=True)} if others else {}
    return {"metadata": _drop_empty(labels=valid, annotations=annotations)}


def build_template(fields: Mapping[str, Any]) -> Manifest:
    """Returns the pod template that a job's ROLE_FIELDS describe, but for `pod`."""
    volumes, mounts = _storage(fields)
    keys = [secret for secret in fields["secrets"] if secret.get("key")]
    variables = {name: {"value": escape_expansion(value)} for name, value in fields["env"].items()}
    variables |= {s["env"]: {"valueFrom": {"secretKeyRef": {"name": s["name"], "key": s["key"]}}} for s in keys}
    container = _drop_empty(
        name=MAIN_CONTAINER,
        image=fields["image"],
        command=[escape_expansion(word) for word in fields["command"]],
        env=[{"name": name, **source} for name, source in variables.items()],
        envFrom=[{"secretRef": {"name": s["name"]}} for s in fields["secrets"] if not (s.get("key") or s.get("path"))],
        ports=[{"containerPort": port} for port in fields["ports"]],
        resources=_resources(fields),
        volumeMounts=mounts,
    )
    spec = _drop_empty(
        containers=[container],
        volumes=volumes,
        imagePullSecrets=[{"name": name} for name in fields["pull_secrets"]],
        nodeSelector=fields["node_selector"],
        # An empty key would tolerate every taint.
        tolerations=[{"key": key, "operator": "Exists"} for key in fields["tolerations"] if key],
        # As process 1, a program with no handler would ignore SIGTERM. An image's own entry point may need to be that.
        shareProcessNamespace=bool(fields["command"]),
    )
    return {"spec": spec}


def _resources(fields: Mapping[str, Any]) -> Manifest:
    named = {"cpu": fields["cpu_millis"], "memory": fields["memory_bytes"]}
    both = {name: format_quantity(name, amount) for name, amount in named.items() if amount} | fields["resources"]
    if not fields["scratch_bytes"]:
        return {"requests": both, "limits": dict(both)} if both else {}
    # Scratch disk is capped but not reserved, or the default of 100Gi for each worker would fill a node.
    return {
        "requests": {"ephemeral-storage": "0"} | both,
        "limits": {"ephemeral-storage": format_bytes(fields["scratch_bytes"])} | both,
    }


def _storage(fields: Mapping[str, Any]) -> tuple[list[Manifest], list[Manifest]]:
    """Returns the pod's volumes and the main container's mounts."""
    claims = dict.fromkeys(volume["claim"] for volume in fields["volumes"])  # a claim mounted twice is one volume
    names = {claim: f"claim-{index}" for index, claim in enumerate(claims)}
    volumes: list[Manifest] = [{"name": name, "persistentVolumeClaim": {"claimName": c}} for c, name in names.items()]
    mounts = [
        _drop_empty(name=names[v["claim"]], mountPath=v["path"], readOnly=v.get("read_only"), subPath=v.get("sub_path"))
        for v in fields["volumes"]
    ]
    for index, secret in enumerate(secret for secret in fields["secrets"] if secret.get("path")):
        volumes.append({"name": f"secret-{index}", "secret": {"secretName": secret["name"]}})
        mounts.append({"name": f"secret-{index}", "mountPath": secret["path"], "readOnly": True})
    if fields["scratch_bytes"] and all(mount["mountPath"] != SCRATCH_DIR for mount in mounts):
        volumes.append({"name": "scratch", "emptyDir": {"sizeLimit": format_bytes(fields["scratch_bytes"])}})
        mounts.append({"name": "scratch", "mountPath": SCRATCH_DIR})
    return volumes, mounts


def _drop_empty(**fields: Any) -> Manifest:
    return {name: value for name, value in fields.items() if value}
