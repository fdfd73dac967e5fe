"""Fills in a job that was made with kubectl from its pod sets, and from their labels and annotations."""

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from scheduling.engine.types import MAX_ROLES, MAX_WORKERS
from scheduling.manifests.desired import DesiredPool
from scheduling.manifests.names import TIER, TOPOLOGY, tier_name
from scheduling.manifests.workload import checkpoints
from scheduling.models import Job
from scheduling.pods import Manifest
from scheduling.pods.affinity import pod_terms
from scheduling.pods.merge import merged
from scheduling.pods.requests import accelerators, main_container, named_requests, pod_requests
from scheduling.pods.roles import slice_fields
from scheduling.specs.jobs import CheckpointPolicySpec
from scheduling.specs.layers import check_checkpoint_folder
from tenants.errors import Invalid
from tenants.formats.labels import HOSTNAME, REQUIRED
from tenants.hardware.accelerators import GPU_RESOURCE, device_for_resource, is_slice
from tenants.models import Pool, Tier
from tenants.specs.base import validated

MAX_GPUS = 2**16  # of a worker: more than any node has, and few enough for the job's total to fit its column


def read_roles(job: Job, roles: Sequence[Manifest], declared: Collection[str]) -> str:
    """Sets the job's roles and what follows from them, and returns the resource name of its GPUs.

    Raises a Refusal for a job that can never be scheduled. `declared` are the pools' own resource names.
    """
    if len(roles) > MAX_ROLES or sum(role["workers"] for role in roles) > MAX_WORKERS:
        raise Invalid({"": f"A job has {MAX_WORKERS:,} workers and {MAX_ROLES} roles at most."})
    # PostgreSQL stores no NUL. These templates are only read: the pods come from the job itself.
    entries = json.loads(json.dumps(roles), object_hook=_without_nul)
    job.set_roles([entry | {"gpus": min(entry["gpus"], MAX_GPUS)} for entry in entries])
    specs = [template["spec"] for template in _templates(job)]
    job.image, job.cpu_millis, job.memory_bytes = main_container(specs[0], declared).get("image", "")[:500], None, None
    job.tolerations = sorted(set.intersection(*(_tolerated(spec) for spec in specs)))
    level = _metadata_value(job, "annotations", TOPOLOGY)
    job.topology = {"level": level[:40], "required": True} if level else None
    # The engine keeps apart only the workers of one role, so those of several get a node each.
    job.exclusive = sum(bool(pod_terms(r["template"]["spec"], "podAntiAffinity")) for r in job.roles if r["gpus"]) > 1
    _check_affinity(specs)
    resource = _resource(specs, declared)
    vars(job).update(slice_fields(device_for_resource(resource) or ""))
    _read_checkpoint(job)
    return resource


def find_tier(job: Job, priority_class: str) -> Tier | None:
    """Returns the tier that the job's label names, or else the one whose priority class it has."""
    tiers, named = Tier.objects.in_bulk(field_name="name"), _metadata_value(job, "labels", TIER)
    if named and named not in tiers:
        raise Invalid({"tier": f"There is no tier named {named!r}. The tiers are {', '.join(tiers)}."})
    by_class = {tier_name(job.cluster.uid.hex, name): tier for name, tier in tiers.items()}
    classes = (priority_class, *(template["spec"].get("priorityClassName") for template in _templates(job)))
    return tiers.get(named) or next(filter(None, map(by_class.get, classes)), None)


def pin_to_pool_nodes(job: Job, pools: Sequence[Pool]) -> None:
    """Pins a role that asks for 0 GPUs to its pools' nodes, since Kueue still gives it a pool's node labels."""
    labels = [DesiredPool(p.name, p.model, 0, selector=p.selector, resource=p.resource) for p in pools]
    terms = [
        [
            {"key": key, "operator": "In", "values": [value]}
            for key, value in pool.node_labels(job.cluster.model_label).items()
        ]
        for pool in labels
    ]
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": tests} for tests in terms]}}}
    for role in job.roles:
        names = {name for container in role["template"]["spec"]["containers"] for name in named_requests(container)}
        if not role["gpus"] and all(terms) and any(pool.resource in names for pool in pools):
            role["template"] = merged(role["template"], {"spec": {"affinity": affinity}})


def _templates(job: Job) -> list[Manifest]:
    """Returns its roles' templates, those with GPUs first."""
    return [role["template"] for role in sorted(job.roles, key=lambda role: not role["gpus"])]


def _metadata_value(job: Job, kind: str, key: str) -> str:
    """Returns a label or an annotation, from the first of its templates that has it."""
    return next(filter(None, ((each["metadata"].get(kind) or {}).get(key) for each in _templates(job))), "")


def _without_nul(fields: Manifest) -> Manifest:
    """Returns a JSON object with each NUL in its keys and text replaced."""

    def cleaned(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(cleaned, value))
        return value.replace("\0", "\ufffd") if isinstance(value, str) else value

    return {cleaned(name): cleaned(value) for name, value in fields.items()}


def _tolerated(spec: Manifest) -> set[str]:
    return {toleration["key"] for toleration in spec.get("tolerations", ()) if toleration.get("key")}


def _check_affinity(specs: Sequence[Manifest]) -> None:
    """Refuses required pod affinity, and anti-affinity other than by node, since the engine chooses the nodes."""
    apart = {term["topologyKey"] for spec in specs for term in pod_terms(spec, "podAntiAffinity")}
    if apart - {HOSTNAME} or any(pod_terms(spec, "podAffinity") for spec in specs):
        text = f"Fairway chooses the nodes, so leave out the required pod affinity. To stay in a rack, use {TOPOLOGY}."
        raise Invalid({"": text})


def _resource(specs: Sequence[Manifest], declared: Collection[str]) -> str:
    """Returns the one resource name under which the pods ask for GPUs.

    Refuses any other number of names, and claims.
    """
    names = {name for spec in specs for name in accelerators(pod_requests(spec), declared)}
    is_unknown = any(is_slice(name) and device_for_resource(name) is None for name in names)
    if len(names) != 1 or is_unknown or any(spec.get("resourceClaims") for spec in specs):
        text = (
            f"A job asks for one kind of GPU, such as {GPU_RESOURCE} or a MIG profile's resource, "
            "and has no resource claims."
        )
        raise Invalid({"": text})
    return names.pop()


def _read_checkpoint(job: Job) -> None:
    """Sets the job's checkpoint policy from its annotations, and checks that it can report its checkpoints."""
    written = {name: _metadata_value(job, "annotations", key) for name, key in checkpoints.POLICY_ANNOTATIONS.items()}
    job.checkpoint = None
    if not any(written.values()):
        return
    try:
        job.checkpoint = dict(validated(CheckpointPolicySpec(data={k: text for k, text in written.items() if text})))
        check_checkpoint_folder(job)
    except Invalid as error:
        key = checkpoints.POLICY_ANNOTATIONS[str(error.field).removeprefix("checkpoint.")]
        raise Invalid({key: f"{key}: {error.detail}"}) from None
    sources = [source for template in _templates(job) for source in _helper_sources(template["spec"])]
    if not sources:
        volume = json.dumps({"name": "fairway", "projected": {"sources": checkpoints.VOLUME_SOURCES}})
        raise Invalid({"": f"To report checkpoints, mount this volume at /etc/fairway: {volume}"})
    for source in sources:
        source["optional"] = True  # Fairway writes the Secret at the launch, so the job must not wait for it


def _helper_sources(spec: Manifest) -> Iterator[Manifest]:
    """Yields the Secret of each mounted volume that holds all that the checkpoint helper reads."""
    mounted = {mount["name"] for container in spec["containers"] for mount in container.get("volumeMounts", ())}
    for volume in spec.get("volumes", ()):
        sources = volume.get("projected", {}).get("sources") or () if volume["name"] in mounted else ()
        files = [item for source in sources for item in source.get("downwardAPI", {}).get("items", ())]
        wanted = checkpoints.ANNOTATIONS_FILE, "metadata.annotations"
        if wanted in [(file["path"], file.get("fieldRef", {}).get("fieldPath")) for file in files]:
            yield from (each["secret"] for each in sources if each.get("secret", {}).get("name") == checkpoints.SECRET)
