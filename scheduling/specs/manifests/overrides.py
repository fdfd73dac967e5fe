"""Applies to a manifest's pod templates the job fields that were given beside it, such as `--image` and `--gpus`."""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from scheduling.pods import Manifest
from scheduling.pods.elastic import ElasticPolicy
from scheduling.pods.fields import put, remove
from scheduling.pods.kinds import JOB, MPI_JOB, POD, PYTORCH_JOB, RAY_JOB, TRAIN_JOB, JobKind
from scheduling.pods.merge import merged
from scheduling.pods.requests import accelerators, format_quantity, main_container, named_requests, pod_requests
from scheduling.pods.roles import ROLE_FIELDS, build_template, escape_expansion, with_variables
from scheduling.pods.sizing import rename_main_container
from tenants.errors import Invalid
from tenants.hardware.accelerators import SHARED, is_accelerator, resource_for_device

# Named as in a job's row. The first group applies to every role, and the second to the roles that have GPUs.
ALL_ROLE_FIELDS = ("secrets", "pull_secrets", "volumes", "tolerations", "scratch_bytes", "pod_options")
GPU_ROLE_FIELDS = ("cpu_millis", "memory_bytes", "resources", "node_selector")
SLICES = ("mig", "shared", "gpu_memory_bytes")
NO_FIELDS: dict[str, Any] = {name: {} for name in ROLE_FIELDS}
IN_THE_MANIFEST = "Change it in the manifest."


def override_workers(job: Manifest, kind: JobKind, workers: int) -> None:
    """Sets the number of pods in an object that has just one such number. A Pod has none to set."""
    if kind is JOB:
        job["spec"] |= {"parallelism": workers, "completions": workers}
    elif kind is TRAIN_JOB:
        put(job, ("spec", "trainer", "numNodes"), workers)
    elif kind is PYTORCH_JOB and (sizes := (elastic := ElasticPolicy(job)).get_range()):
        elastic.set_range(min(sizes[0], workers), workers)
    elif kind is not POD:
        raise Invalid({"workers": f"This manifest counts its workers role by role. {IN_THE_MANIFEST}"})


def override_templates(
    templates: Sequence[Manifest], kind: JobKind, given: Mapping[str, Any], resources: Sequence[str]
) -> None:
    """Applies the `given` fields to the templates, in place. `resources` are the pools' GPU resources, best first."""
    with_gpus = [each for each in templates if accelerators(pod_requests(each["spec"]), resources)]
    workers = with_gpus or templates
    if not with_gpus and len(templates) > 1 and (name := next((n for n in ("gpus", *SLICES) if given.get(n)), "")):
        raise Invalid({name.removesuffix("_bytes"): f"None of its roles has GPUs. {IN_THE_MANIFEST}"})
    if "image" in given:
        _set_image(templates, workers, given["image"], resources)
    if "command" in given:
        _set_command(templates, kind, given["command"], resources)
    if "gpus" in given and len({accelerators(pod_requests(t["spec"]), resources).total() for t in workers}) > 1:
        raise Invalid({"gpus": f"Its roles have different numbers of GPUs. {IN_THE_MANIFEST}"})
    for template in templates:
        is_worker, main = any(template is each for each in workers), main_container(template["spec"], resources)
        if is_worker and given.keys() & {"gpus", *SLICES}:
            _set_gpus(template["spec"], main, given, resources)
        names = ALL_ROLE_FIELDS + GPU_ROLE_FIELDS * is_worker
        layers = (_layer({name: given[name] for name in names if name in given}), given.get("pod", {}))
        template |= merged(template, *(rename_main_container(main, layer) for layer in layers))
        template |= with_variables(template, given.get("env", {}))
        labels = template.get("metadata", {}).get("labels", {})
        labels |= {key: value for key, value in given.get("labels", {}).items() if key in labels}


def without_gpus(template: Manifest, resources: Sequence[str]) -> Manifest:
    """Returns a copy of the template that leaves its GPUs to the pool, which chooses the slice for a `gpu_memory`."""
    result = merged(template)
    _remove_gpus(main_container(result["spec"], resources), resources)
    return result


def write_trainer_overrides(job: Manifest, main: Manifest, given: Collection[str]) -> None:
    """Writes overrides into a TrainJob's own `trainer`, which Kubeflow Trainer merges over the runtime's container."""
    changed = {"image": ("image",), "command": ("command", "args"), "env": ("env",)}
    changed |= dict.fromkeys(("gpus", *SLICES, "cpu_millis", "memory_bytes", "resources"), ("resources",))
    for name in {name for option in changed if option in given for name in changed[option]}:
        path = ("spec", "trainer", "resourcesPerNode" if name == "resources" else name)
        if name in main:
            put(job, path, main[name])
        else:
            remove(job, path)


def _set_image(templates: Sequence[Manifest], workers: Sequence[Manifest], image: str, known: Sequence[str]) -> None:
    """Replaces the workers' image, also in a launcher or a head that runs the same one."""
    old = {main_container(each["spec"], known)["image"] for each in workers}
    if len(old) > 1:
        raise Invalid({"image": f"Its roles have different images. {IN_THE_MANIFEST}"})
    for main in (main_container(each["spec"], known) for each in templates):
        if main["image"] in old:
            main["image"] = image


def _set_command(templates: Sequence[Manifest], kind: JobKind, command: list[str], known: Sequence[str]) -> None:
    """Replaces the command of each main container. Refuses a job whose roles run different ones."""
    mains = [main_container(each["spec"], known) for each in templates]
    if kind in (MPI_JOB, RAY_JOB) or len({json.dumps([main.get("command"), main.get("args")]) for main in mains}) > 1:
        raise Invalid({"command": f"Its roles run different commands. {IN_THE_MANIFEST}"})
    for main in mains:
        main.pop("args", None)
        main["command"] = [escape_expansion(word) for word in command]


def _set_gpus(spec: Manifest, main: Manifest, given: Mapping[str, Any], known: Sequence[str]) -> None:
    """Replaces the container's GPUs with those that are given, under the name that it used if that still fits."""
    old = accelerators(named_requests(main), known)
    if old != accelerators(pod_requests(spec), known):
        raise Invalid({"gpus": f"Several containers of a pod have GPUs. {IN_THE_MANIFEST}"})
    device = SHARED if given.get("shared") else given.get("mig")
    resource = resource_for_device(device) if device else next(iter(old), known[0])
    count = given.get("gpus", old.total() or 1)
    _remove_gpus(main, known)
    for group in ("requests", "limits") if count else ():
        put(main, ("resources", group, resource), format_quantity(resource, count))


def _remove_gpus(container: Manifest, known: Sequence[str]) -> None:
    for amounts in (container.get("resources", {}).get(group, {}) for group in ("requests", "limits")):
        for name in [name for name in amounts if is_accelerator(name, known)]:
            del amounts[name]


def _layer(fields: dict[str, Any]) -> Manifest:
    """Returns the layer that these flat fields describe, with volumes named apart from the manifest's own."""
    layer = build_template(NO_FIELDS | fields)
    spec = layer["spec"]
    volumes = spec.get("volumes", ())
    digests = {each["name"]: hashlib.sha256(json.dumps(each | {"name": ""}).encode()).hexdigest() for each in volumes}
    for named in (*volumes, *spec["containers"][0].get("volumeMounts", ())):
        named["name"] = f"{named['name'].partition('-')[0]}-{digests[named['name']][:8]}"
    return layer
