"""Reads a TrainJob, whose pod templates are those of a training runtime with the job's own overrides.

The runtime is stored inside the job, under `runtime`, and each attempt runs on a copy of it. So what was charged at
submission is what runs, and Fairway can set the fields of a pod that a TrainJob's overrides do not reach.
"""

from collections.abc import Iterator
from copy import deepcopy

from scheduling.pods import Manifest
from scheduling.pods.fields import Field, put, remove
from scheduling.pods.merge import merged
from scheduling.pods.pod_sets import ManifestPodSet, read_jobset

RUNTIME = "runtime"
STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
NODE = "node"  # the name of the training container, and of an MPI runtime's workers
# Trainer 2.0, 2.1 and 2.3 each have their own field for changes to the pods.
POD_OVERRIDES = ("podSpecOverrides", "podTemplateOverrides", "runtimePatches")
# Left in the TrainJob, these would be applied a second time, over the pool's layer.
MOVED_TO_THE_RUNTIME = (
    *(("spec", name) for name in POD_OVERRIDES),
    *(("spec", "trainer", name) for name in ("image", "env", "resourcesPerNode")),
    *(("spec", "initializer", name, "secretRef") for name in ("dataset", "model")),
)


def runtime_ref(job: Manifest) -> tuple[str, str]:
    """Returns the kind and name of the job's runtime."""
    ref = Field(job)["spec"]["runtimeRef"]
    return ref["kind"].text("ClusterTrainingRuntime"), ref["name"].required().text()


def with_runtime(job: Manifest, runtime: Manifest) -> Manifest:
    """Returns the job with the runtime's `spec` inside it, after the job's overrides. Raises InvalidField."""
    spec, resolved = Field(job)["spec"], deepcopy(runtime["spec"])
    resolved.pop("podGroupPolicy", None)  # the gang is Fairway's to admit
    for patch in spec["runtimePatches"].entries():
        if metadata := patch["trainingRuntimeSpec"]["template"]["metadata"].mapping():
            resolved["template"] = merged(resolved["template"], {"metadata": metadata})
    groups = {group["name"]: group for group in resolved["template"]["spec"]["replicatedJobs"]}
    for name, layer in _overrides(spec):
        if name.text() not in groups:
            raise name.error(f"The runtime has no such job. It has {', '.join(groups)}.")
        group = groups[name.text()]
        group["template"] = merged(group["template"], layer)
    for group in groups.values():
        _apply_job(spec, Field(resolved)["mlPolicy"], group)
    return {**job, RUNTIME: {"spec": resolved}}


def read_train_job(job: Field) -> Iterator[ManifestPodSet]:
    if not job[RUNTIME]:
        raise job["spec"]["runtimeRef"].error("The cluster has no such training runtime.")
    return read_jobset(job[RUNTIME]["spec"]["template"])


def with_own_runtime(job: Manifest, word: str) -> tuple[Manifest, Manifest]:
    """Splits a stored job into a TrainingRuntime and a TrainJob that refers to it. `word` makes its name unique."""
    job = deepcopy(job)
    # Trainer reads a TorchTune model from the words of the name after the first.
    name = "-".join((word, *runtime_ref(job)[1].split("-")[1:]))
    runtime = {"apiVersion": job["apiVersion"], "kind": "TrainingRuntime", "metadata": {"name": name}}
    runtime["spec"] = job.pop(RUNTIME)["spec"]
    job["spec"]["runtimeRef"] |= {"kind": runtime["kind"], "name": name}
    for path in MOVED_TO_THE_RUNTIME:
        remove(job, path)
    return runtime, job


def _overrides(spec: Field) -> Iterator[tuple[Field, Manifest]]:
    """Yields the name of one of the runtime's jobs, and a layer for that job's template."""
    for field in POD_OVERRIDES[:2]:
        for override in spec[field].entries():
            rest = {key: value for key, value in override.mapping().items() if key != "targetJobs"}
            pod = {"spec": rest} if field == "podSpecOverrides" else rest
            for target in override["targetJobs"].entries():
                yield target["name"], {"spec": {"template": pod}}
    for patch in spec["runtimePatches"].entries():
        for group in patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"].entries():
            yield group["name"], group["template"].mapping()


def _apply_job(spec: Field, policy: Field, group: Manifest) -> None:
    """Gives one of the runtime's jobs the count and the container settings that Trainer would."""
    step, trainer = Field(group)["template"]["metadata"]["labels"][STEP].text(), spec["trainer"]
    is_mpi, launcher_trains = policy["mpi"].value is not None, bool(policy["mpi"]["runLauncherAsNode"])
    count = Field(group)["template"]["spec"]["parallelism"].count(1)
    if step == "trainer" and policy:
        count = policy["numNodes"].count(1)
    if trainer["numNodes"] and (group["name"] == NODE if is_mpi else step == "trainer"):
        count = max(1, trainer["numNodes"].count(1) - launcher_trains)
    for name in ("parallelism", "completions"):
        put(group, ("template", "spec", name), count)

    changes: Manifest = {}
    if step == "trainer":
        changes |= {key: trainer[key].value for key in ("image", "command", "args") if trainer[key].value is not None}
    if step == "trainer" or (launcher_trains and group["name"] == NODE):
        variables = [each.mapping() for each in trainer["env"].entries()]
        given = {"env": variables, "resources": trainer["resourcesPerNode"].mapping()}
        changes |= {key: value for key, value in given.items() if value}
    if secret := spec["initializer"][step.removesuffix("-initializer")]["secretRef"].mapping():
        changes["envFrom"] = [{"secretRef": secret}]
    name = step if step.endswith("-initializer") else NODE
    containers = group["template"]["spec"]["template"]["spec"]["containers"]
    containers[:] = [merged(each, changes) if each["name"] == name else each for each in containers]
