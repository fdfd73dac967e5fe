"""Keeps the volume claims of an operator's job across preemptions.

A stop deletes the job's object, and an operator then deletes the claims that it made for it. So its claim templates
become companions of the job, and plain volumes of its pods. JobSet's own `Retain` policy is no help: a JobSet refuses
to be created again once its claim is bound.
"""

import secrets
from collections.abc import Iterator

from scheduling.pods import Manifest, train_jobs
from scheduling.pods.fields import Field
from scheduling.pods.kinds import JOBSET, LEADER_WORKER_SET, TRAIN_JOB, VOLCANO_JOB, JobKind
from scheduling.specs.manifests.companions import check_name
from scheduling.specs.manifests.source import SourceObject, list_containers

JOBSET_SPEC = {JOBSET: ("spec",), TRAIN_JOB: (train_jobs.RUNTIME, "spec", "template", "spec")}
OUTLASTS = "the job: delete it when you have your results."


def take_claim_templates(job: SourceObject, kind: JobKind) -> list[Manifest]:
    """Removes the job's claim templates, and returns the claims that Fairway is to create in their place."""
    metadata = job.fields["metadata"]
    suffix = metadata["name"].text() or f"{metadata['generateName'].text()}{secrets.token_hex(3)}"
    if kind in JOBSET_SPEC:
        return list(_take_jobset_claims(job, job.at(JOBSET_SPEC[kind]), suffix))
    if kind is VOLCANO_JOB:
        return list(_take_volcano_claims(job, suffix))
    if kind is LEADER_WORKER_SET:
        _retain_claims(job)
    return []


def _take_jobset_claims(job: SourceObject, spec: Field, suffix: str) -> Iterator[Manifest]:
    """Yields a JobSet's claims, under the names that JobSet would give them."""
    for policy in job.take(spec["volumeClaimPolicies"]).entries():
        for template in policy["templates"].entries():
            volume = template["metadata"]["name"].required()
            name = Field(f"{volume.text()}-{suffix}", volume.path)
            yield _build_claim(job, name, template["spec"], template["metadata"].mapping())
            for group in spec["replicatedJobs"].entries():
                pod = group["template"]["spec"]["template"]["spec"]
                mounts = (mount for each in list_containers(pod) for mount in each["volumeMounts"].entries())
                if any(mount["name"].value == volume.text() for mount in mounts):
                    _add_volume(pod, volume.text(), name.text())


def _take_volcano_claims(job: SourceObject, suffix: str) -> Iterator[Manifest]:
    """Yields a Volcano Job's new claims, and mounts all its `volumes` in each task's containers, as Volcano would."""
    for number, volume in enumerate(job.take(job.fields["spec"]["volumes"]).entries()):
        name, claim = f"job-volume-{number}", volume["volumeClaimName"].text()
        if not claim:
            claim = f"{suffix}-volume-{number}"
            yield _build_claim(job, Field(claim, volume["volumeClaim"].path), volume["volumeClaim"], {})
        for task in job.fields["spec"]["tasks"].entries():
            _add_volume(pod := task["template"]["spec"].required(), name, claim)
            for container in pod["containers"].entries():
                _append(container, "volumeMounts", {"name": name, "mountPath": volume["mountPath"].required().text()})


def _retain_claims(job: SourceObject) -> None:
    """Has a LeaderWorkerSet leave its claims when it is deleted. Its next attempt finds them by their names."""
    policy = job.fields["spec"]["leaderWorkerTemplate"]["persistentVolumeClaimRetentionPolicy"]
    if policy["whenDeleted"].value == "Delete":
        policy.value["whenDeleted"] = "Retain"
        job.note(policy["whenDeleted"].path, f"Not carried over: each stop would delete them. Each outlasts {OUTLASTS}")


def _build_claim(job: SourceObject, name: Field, spec: Field, metadata: Manifest) -> Manifest:
    """Returns the claim that Fairway creates in place of a template, and adds a note that it outlasts the job."""
    check_name(name)
    job.note(name.path, f"Fairway creates the claim {name.text()}, which outlasts {OUTLASTS}", is_left_out=False)
    fields = {"metadata": metadata | {"name": name.text()}, "spec": spec.required().mapping()}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", **fields}


def _add_volume(pod: Field, volume: str, claim: str) -> None:
    _append(pod, "volumes", {"name": volume, "persistentVolumeClaim": {"claimName": claim}})


def _append(holder: Field, key: str, item: Manifest) -> None:
    holder.required().mapping()[key] = [*(each.value for each in holder[key].entries()), item]
