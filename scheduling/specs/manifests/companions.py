"""Checks a job's companions: the ConfigMaps, Secrets, claims and Services that are applied in its team's namespace."""

import re
from collections.abc import Sequence

from scheduling.pods import Manifest
from scheduling.pods.fields import Field
from scheduling.pods.kinds import JOB_KINDS
from scheduling.specs.fields import OBJECT_NAME
from scheduling.specs.manifests.queueing import QueueingFields
from scheduling.specs.manifests.source import SourceObject
from tenants.errors import Invalid
from tenants.formats.labels import is_run_name

KINDS = ("ConfigMap", "Secret", "PersistentVolumeClaim", "Service")
SERVICE_ACCOUNT_TOKEN = "kubernetes.io/service-account-token"
NO_EXTERNAL_ACCESS = "A team cannot open a port to the outside, or lead a name there."


def is_companion(written: SourceObject) -> bool:
    return written.value["apiVersion"] == "v1" and written.value["kind"] in KINDS


def refuse_other_kinds(others: Sequence[SourceObject]) -> None:
    """Refuses each of these objects by name, since it is neither a job nor of a kind that may come with one."""
    if others:
        raise Invalid.at({each.place(("kind",)): _refusal_message(each) for each in others})


def read_companions(objects: Sequence[SourceObject], namespace: str) -> list[Manifest]:
    """Returns the objects as they will be applied. Raises Invalid for one that a member of the team may not make."""
    seen = set()
    for written in objects:
        with written.locating_errors():
            name = written.fields["metadata"]["name"]
            check_name(name.required())
            if written.title in seen:
                raise name.error(f"{written.title} is in the file twice.")
            seen.add(written.title)
            _check_allowed(written)
            written.drop_cluster_state(written.fields, namespace)
            QueueingFields(written).take_labels(written.fields["metadata"])
    return [written.value for written in objects]


def check_name(name: Field) -> None:
    """Refuses a name that Kubernetes would, or that Fairway gives to objects of its own."""
    if not re.fullmatch(OBJECT_NAME, name.text()):
        raise name.error("A Kubernetes name has only lower-case letters, digits, hyphens and dots.")
    if is_run_name(name.text()):
        raise name.error(f"{name.text()} is a name that Fairway gives to an attempt's own objects.")


def _check_allowed(written: SourceObject) -> None:
    """Refuses a service account's token, and a Service that is reachable from outside or has a reserved name."""
    kind, name, spec = written.value["kind"], written.fields["metadata"]["name"], written.fields["spec"]
    if kind == "Secret" and written.fields["type"].value == SERVICE_ACCOUNT_TOKEN:
        raise written.fields["type"].error(f"{written.title} would hold a service account's lasting token.")
    if kind != "Service":
        return
    if re.fullmatch("job-[0-9]+", name.text()):
        raise name.error(f"{name.text()} is a name that Fairway gives to the Service of a job with ports.")
    if spec["type"].text("ClusterIP") != "ClusterIP":
        raise spec["type"].error(
            f"{written.title} is of type {spec['type'].text()[:40]}. {NO_EXTERNAL_ACCESS} Use ClusterIP."
        )
    if spec["externalIPs"]:
        raise spec["externalIPs"].error(f"{written.title} has external addresses. {NO_EXTERNAL_ACCESS}")


def _refusal_message(written: SourceObject) -> str:
    """Returns why an object of this kind cannot be in a job's file."""
    version, kind = written.value["apiVersion"][:100], written.value["kind"]
    if versions := [known for known, name in JOB_KINDS if name == kind]:
        return f"Fairway runs a {kind} whose apiVersion is {' or '.join(versions)}, and this has {version}."
    if version.startswith(("kueue.x-k8s.io/", "scheduling.")):
        return f"Remove {written.title}: Fairway makes the queues, priorities and gangs."
    jobs = ", ".join(each.title for each in JOB_KINDS.values())
    return f"Fairway does not create {written.title}. A file has one job ({jobs}), and any of: {', '.join(KINDS)}."
