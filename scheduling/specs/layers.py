"""Checks the pod template that results from merging a job's flat fields, its `pod` and each role's `pod`."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from scheduling.models import Job
from scheduling.pods import Manifest
from scheduling.pods.requests import MAIN_CONTAINER, main_container
from scheduling.pods.roles import RoleTemplate
from scheduling.pods.sizing import list_added_containers
from tenants.errors import Invalid
from tenants.hardware.accelerators import is_accelerator
from tenants.models import Pool
from tenants.specs.pods import ONLY_THROUGH_GPUS, Problems, check_template, containers_in, is_within

# Kinds of volume that are deleted with the pod, or are read-only.
TRANSIENT = {"emptyDir", "ephemeral", "configMap", "secret", "projected", "downwardAPI", "image"}
GENERATED_VOLUME = "(claim|secret)-[0-9]+"  # the names of the volumes that `volumes` and `secrets` generate

Layers = Mapping[str, Manifest]  # a role's `pod` and then the job's, by their paths in the job


def check_layers(job: Job, declared: Collection[str]) -> None:
    """Refuses a job whose layers are each valid but merge into an invalid pod.

    `declared` are the pools' GPU resources.
    """
    problems = dict(_gpu_resource_problems(job.resources, "resources", declared))
    for entry, role in zip(job.roles or [{}], job.pod_sets(), strict=True):
        place = f"roles.{role.name}"
        problems |= _gpu_resource_problems(entry.get("resources", {}), f"{place}.resources", declared)
        layers = {path: pod for path, pod in ((f"{place}.pod", entry.get("pod")), ("pod", job.pod)) if pod}
        if layers and "template" not in entry:
            flat = [*entry.get("volumes", job.volumes), *entry.get("secrets", job.secrets)]
            problems |= _layer_problems(role, layers, {each["path"] for each in flat if "path" in each}, declared)
    if problems:
        raise Invalid(problems)


def check_container_names(job: Job, pools: Iterable[Pool]) -> None:
    """Refuses a job that has a container named like one that its pool adds, which would take its place."""
    owners = {name: pool for pool in pools for name in list_added_containers(pool.pod)}
    for role in job.pod_sets() if owners else ():
        for _, container in containers_in(role.template["spec"]) if role.gpus else ():
            if pool := owners.get(container["name"]):
                problem = f"Pool {pool} adds a container named {container['name']} to each worker. Rename yours."
                raise Invalid({"manifest" if job.manifest else "pod": problem})


def check_checkpoint_folder(job: Job) -> None:
    """Refuses a checkpoint folder that no role can write to a volume that outlives its pod."""
    if not job.checkpoint:
        return
    folder = job.checkpoint["path"]
    mounts = [found for role in job.pod_sets() if (found := _persistent_mount(role.template["spec"], folder))]
    if not mounts:
        problem = f"{folder} is on none of the job's volumes, so a save would vanish with its pod."
        raise Invalid({"checkpoint.path": problem})
    if all(mount.get("readOnly") for mount in mounts):
        raise Invalid({"checkpoint.path": f"{folder} is on a read-only volume, at {mounts[0]['mountPath']}."})


def _persistent_mount(spec: Manifest, folder: str) -> Manifest | None:
    """Returns the main container's mount that holds the folder, unless its volume goes with the pod."""
    mounts = (mount for mount in main_container(spec).get("volumeMounts", ()) if is_within(folder, mount["mountPath"]))
    mount: Manifest = max(mounts, key=lambda mount: len(mount["mountPath"]), default={})
    volume: Manifest = next((each for each in spec.get("volumes", ()) if each["name"] == mount.get("name")), {})
    sources = [source for kind, source in volume.items() if kind not in TRANSIENT and isinstance(source, dict)]
    return mount | {"readOnly": mount.get("readOnly") or sources[0].get("readOnly")} if sources else None


def _gpu_resource_problems(resources: Mapping[str, str], path: str, declared: Collection[str]) -> Problems:
    """Yields an error for each GPU that is asked for under `resources`, and not through `gpus`."""
    return ((f"{path}.{name}", ONLY_THROUGH_GPUS) for name in resources if is_accelerator(name, declared))


def _layer_problems(
    role: RoleTemplate, layers: Layers, flat_folders: Collection[str], declared: Collection[str]
) -> Problems:
    """Yields the errors of a role's layers and of their merged pod, at the paths where they were written."""
    spec = role.template["spec"]
    volumes = {volume["name"] for volume in spec.get("volumes", ())}
    for place, layer in layers.items():
        yield from ((f"{place}.{path}", problem) for path, problem in _template_problems(layer, declared=declared))
        for index, volume in enumerate(layer.get("spec", {}).get("volumes", ())):
            if re.fullmatch(GENERATED_VOLUME, volume["name"]):
                yield f"{place}.spec.volumes.{index}.name", "Fairway gives such names to the job's volumes and secrets."
        for path, container, mount in _mounts(layer):
            if container["name"] == MAIN_CONTAINER and _same_as_any(mount["mountPath"], flat_folders):
                yield (
                    f"{place}.{path}.mountPath",
                    f"One of the job's volumes or secrets is at {mount['mountPath']} too.",
                )
            if mount["name"] not in volumes:
                yield f"{place}.{path}.name", f"There is no such volume. The pod has {', '.join(sorted(volumes))}."
    for path, problem in _template_problems({"spec": spec}, whole=True):
        if path.endswith(".image"):
            problem += f" The job's own container is named {MAIN_CONTAINER}."
        elif ".resources." in path:
            problem += " The fields cpu, memory and resources set both, and scratch the limit of ephemeral-storage."
        yield _as_written(path, spec, layers), problem


def _template_problems(template: Manifest, **options: Any) -> Problems:
    """Yields the errors that `check_template` finds."""
    try:
        check_template(template, **options)
    except Invalid as error:
        yield from error.problems.items()


def _mounts(layer: Manifest) -> Iterator[tuple[str, Manifest, Manifest]]:
    for path, container in containers_in(layer.get("spec", {})):
        for index, mount in enumerate(container.get("volumeMounts", ())):
            yield f"{path}.volumeMounts.{index}", container, mount


def _same_as_any(path: str, folders: Collection[str]) -> bool:
    return any(is_within(path, folder) and is_within(folder, path) for folder in folders)


def _as_written(path: str, spec: Manifest, layers: Layers) -> str:
    """Converts a path in the merged pod to one in the topmost layer that has that container."""
    name, rest = next(
        ((each["name"], path.removeprefix(at)) for at, each in containers_in(spec) if path.startswith(f"{at}.")),
        (None, ""),
    )
    for place, layer in layers.items():
        for at, container in containers_in(layer.get("spec", {})):
            if container["name"] == name:
                return f"{place}.{at}{rest}"
    return f"{next(iter(layers))}.{path}".rstrip(".")
