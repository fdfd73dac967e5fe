"""Checks and converts a batch Job or a Pod.

Fairway creates their pods itself, and so stands in for their controller.
"""

import re

from scheduling.pods import Manifest
from scheduling.pods.fields import Field
from scheduling.pods.merge import merged
from scheduling.pods.pod_sets import ManifestPodSet
from scheduling.specs.jobs import MAX_RETRIES
from scheduling.specs.manifests.source import SourceObject, list_containers
from tenants.formats.labels import LABEL_VALUE
from tenants.specs.base import unknown_key

KUBERNETES_RETRIES = 6  # Kubernetes' default backoffLimit
NAME_LABELS = ("job-name", "batch.kubernetes.io/job-name")
USE_A_SWEEP = "For pods that run and fail independently, use a sweep."
# The fields of a Job's spec. Those that a queue reads have been taken out already.
JOB_FIELDS = [
    *("template", "parallelism", "completions", "completionMode", "backoffLimit", "podFailurePolicy", "successPolicy"),
    *("backoffLimitPerIndex", "maxFailedIndexes", "podReplacementPolicy", "selector", "manualSelector", "managedBy"),
    *("activeDeadlineSeconds", "ttlSecondsAfterFinished", "suspend"),
]


def check_job_spec(spec: Field) -> None:
    """Refuses an unknown field of a Job's spec, before any other error that it would cause."""
    for name in spec.mapping():
        if name not in JOB_FIELDS:
            raise spec[name].error(unknown_key(name, JOB_FIELDS))
    if spec["completionMode"].text("Indexed") not in ("Indexed", "NonIndexed"):
        raise spec["completionMode"].error("The choices are Indexed, NonIndexed.")
    if spec["managedBy"].text() not in ("", "kubernetes.io/job-controller"):
        raise spec["managedBy"].error("Remove this: Fairway makes the Job's pods, in the cluster that it chooses.")


def check_runs_as_gang(spec: Field, retries: int) -> None:
    """Refuses a Job that would do something else if its pods started, failed and ended together."""
    parallelism = spec["parallelism"].count(1)
    if (completions := spec["completions"].count(parallelism)) > parallelism:
        problem = f"Fairway starts all of a Job's pods together, so set parallelism to {completions} too."
        raise spec["completions"].error(f"{problem} {USE_A_SWEEP}")
    for name in ("backoffLimitPerIndex", "maxFailedIndexes"):
        if spec[name].value is not None:
            raise spec[name].error(f"When one worker fails, all start again, up to backoffLimit times. {USE_A_SWEEP}")
    if spec["successPolicy"] and min(parallelism, completions) > 1:
        raise spec["successPolicy"].error("A Job succeeds when all its pods have. To end with a leader, use a JobSet.")
    for rule in spec["podFailurePolicy"]["rules"].entries():
        if not _is_followed(rule, retries):
            problem = "Fairway cannot follow this rule: each failed program uses a retry, and no disruption does."
            raise rule.error(problem)


def check_mounts(pod_spec: Field) -> None:
    """Refuses a mount of a volume that the pod lacks. Only an operator could add one later."""
    volumes = {volume["name"].value for volume in pod_spec["volumes"].entries()}
    for container in list_containers(pod_spec):
        for name in (mount["name"] for mount in container["volumeMounts"].entries()):
            if name.value not in volumes:
                raise name.error(f"The pod has no volume named {name.text()[:100]!r}.")


def read_retries(written: SourceObject, pod_spec: Field) -> Field:
    """Returns how often the job starts again after a failure, with the path of the field that says so."""
    limit, policy = written.fields["spec"]["backoffLimit"], pod_spec["restartPolicy"]
    retries = limit.count(KUBERNETES_RETRIES if policy.value == "OnFailure" else 0)
    if retries > MAX_RETRIES:
        written.note(limit.path, f"A job has {MAX_RETRIES} retries at most.")
    return Field(min(retries, MAX_RETRIES), limit.path)


def is_service(written: SourceObject, pod_spec: Field, retries: int) -> bool:
    """Returns whether the pod's restart policy asks it to run for ever, and adds a note on that policy."""
    policy, is_pod = pod_spec["restartPolicy"], written.value["kind"] != "Job"
    choices = ("Never", "OnFailure", *("Always",) * is_pod)
    if policy.text("Never") not in choices:
        raise policy.error(f"The choices are {', '.join(choices)}.")
    if policy.value == "OnFailure":
        written.note(policy.path, f"After a failure all workers start again in new pods. Retries: {retries}.")
    elif policy.value == "Always":
        written.note(policy.path, "It runs as a service, until it is cancelled.", is_left_out=False)
    elif is_pod and not policy:
        written.note(policy.path, "It runs once. With Always, it would run as a service.", is_left_out=False)
    return bool(policy.value == "Always")


def build_pod_template(pod_set: ManifestPodSet, job: Manifest) -> Manifest:
    """Returns the template of the pods that Fairway creates, with the labels or host name that Kubernetes would add."""
    layer: Manifest = {"spec": {"restartPolicy": "Never"}}
    if job["kind"] == "Job" and re.fullmatch(LABEL_VALUE, name := job["metadata"].get("name") or ""):
        layer["metadata"] = {"labels": dict.fromkeys(NAME_LABELS, name)}
    if job["kind"] == "List":
        layer["spec"]["hostname"] = pod_set.template["spec"].get("hostname") or pod_set.name
    return merged(pod_set.template, layer)


def _is_followed(rule: Field, retries: int) -> bool:
    """Returns whether Fairway already does what this rule of a podFailurePolicy asks."""
    conditions = {each["type"].text() for each in rule["onPodConditions"].entries()}
    if "DisruptionTarget" in conditions:
        return conditions == {"DisruptionTarget"} and rule["action"].value == "Ignore"
    return bool(rule["action"].value == "Count" or (rule["action"].value == "FailJob" and not retries))
