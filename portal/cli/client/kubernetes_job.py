"""A Kubernetes Job manifest as a Fairway job."""

import re
from collections.abc import Mapping
from typing import Any

from portal.cli.client.manifest_parts import Part
from tenants.errors import Invalid

GPU, SHARED_GPU, MIG_PREFIX = "nvidia.com/gpu", "nvidia.com/gpu.shared", "nvidia.com/mig-"
AMOUNTS = {"cpu": "cpu", "memory": "memory", "ephemeral-storage": "scratch"}
ALWAYS_MOUNTED = ("/dev/shm", "/scratch")
WRITTEN_BY_THE_CLUSTER = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")
REFERENCE = re.compile(r"\$\$|\$\(([^()]+)\)")
INSTEAD = {
    "namespace": "A job runs in its team's namespace; --tenant chooses the team.",
    "priorityClassName": "Use --tier.",
    "nodeSelector": "Use --pool.",
    "affinity": "Use --pool.",
    "completions": "Each of the `parallelism` workers runs once.",
    "restartPolicy": "After a failure all workers start again, up to `backoffLimit` times.",
    "terminationGracePeriodSeconds": "The tier sets the grace.",
    "subPath": "The whole volume is mounted there.",
    "readOnly": "The volume is mounted for writing too.",
}


def is_manifest(data: Mapping[str, Any]) -> bool:
    return "apiVersion" in data or (data.get("kind") == "Job" and "spec" in data)


class Translation:
    """`origins` has the manifest's path for each field of `job`, and `left_out` a sentence for each that was lost."""

    def __init__(self, manifest: Mapping[str, Any], *, has_command: bool = False) -> None:
        self.job: dict[str, Any] = {}
        self.origins: dict[str, str] = {}
        self.left_out: dict[str, str] = {}
        self._late_variables = {"JOB_COMPLETION_INDEX"}  # whose values are known only in the pod
        self._room = 2**20  # for what references expand to, since each variable can double the one before
        root = Part(manifest)
        if (root["apiVersion"].text(), root["kind"].text()) != ("batch/v1", "Job"):
            raise Invalid({"kind": "Of Kubernetes manifests, only one with apiVersion batch/v1 and kind Job is a job."})
        root["status"].use()
        self._metadata(root["metadata"], root["spec"]["template"]["metadata"])
        self._counts(root["spec"])
        pod = root["spec"]["template"]["spec"]
        container = self._container(pod, root)
        self._resources(container["resources"])
        self._variables(container)
        self._command(container, has_command)
        self._mounts(container, pod)
        self._pod(pod)
        for path, meant in root.unused():
            hint = f"Did you mean {meant}?" if meant else INSTEAD.get(path.rpartition(".")[2], "")
            self._leave_out(path, hint)

    def _metadata(self, own: Part, of_pods: Part) -> None:
        name = own["name"] or own["generateName"] or own["name"]
        self._set("name", name, name.text().rstrip("-") or None)
        for metadata in (of_pods, own):
            for key in WRITTEN_BY_THE_CLUSTER:
                metadata[key].use()
            for key in metadata["labels"].names():
                self._put("labels", key, metadata["labels"][key], metadata["labels"][key].text())

    def _counts(self, spec: Part) -> None:
        for name, key in (("workers", "parallelism"), ("retries", "backoffLimit")):
            self._set(name, spec[key])
        self._set("time_limit", spec["activeDeadlineSeconds"] or spec["template"]["spec"]["activeDeadlineSeconds"])
        spec["completions"].use_if(self.job.get("workers", "1"))
        spec["completionMode"].use_if("Indexed", "NonIndexed")
        spec["suspend"].use()  # which is how a manifest waits for a queue

    def _container(self, pod: Part, root: Part) -> Part:
        """The first that asks for a GPU."""
        if not (containers := pod["containers"].entries()):
            misspelt = {path: f"Unknown field. Did you mean {meant}?" for path, meant in root.unused() if meant}
            raise Invalid(misspelt or {pod["containers"].path: "A Job needs a container."})
        chosen = next((each for each in containers if _devices(each["resources"])), containers[0])
        for other in containers:
            if other is not chosen:
                other.use()
                self._leave_out(other.path, "A worker is one container.")
        chosen["name"].use()
        self._set("image", chosen["image"])
        return chosen

    def _resources(self, resources: Part) -> None:
        self.origins["gpus"] = resources.path
        wanted = dict(AMOUNTS)
        device = next(iter(_devices(resources)), GPU)
        wanted[device] = "gpus"
        for key, name in wanted.items():
            limit, request = resources["limits"][key], resources["requests"][key]
            if amount := limit or request:
                self._set(name, amount)
            if request and request.text() != amount.peek():
                self._leave_out(request.path, f"A worker has one amount, so it gets the limit, {amount.peek()}.")
        if device.startswith(MIG_PREFIX):
            self.job["mig"], self.origins["mig"] = device.removeprefix(MIG_PREFIX), self.origins["gpus"]
        elif device == SHARED_GPU:
            self.job["shared"], self.origins["shared"] = True, self.origins["gpus"]

    def _variables(self, container: Part) -> None:
        self.origins["env"] = container["env"].path
        for source in container["envFrom"].entries():
            if source["secretRef"] and not source["prefix"]:
                self._add("secrets", source, {"name": source["secretRef"]["name"].text()})
        for variable in container["env"].entries():
            name, source = variable["name"].text(), variable["valueFrom"]
            if not source:
                self._put("env", name, variable, self._expanded(variable["value"]))
                continue
            self._late_variables.add(name)
            if secret := source["secretKeyRef"]:
                entry = {"name": secret["name"].text(), "key": secret["key"].text(), "env": name}
                self._add("secrets", variable, entry)
            else:
                source.use()
                self._leave_out(variable.path, f"{name} is not set: a variable is a value, or a Secret's key.")

    def _command(self, container: Part, is_replaced: bool) -> None:
        command, arguments = container["command"], container["args"]
        if is_replaced:
            command.use()
            arguments.use()
        elif command:
            self._set("command", command, [self._expanded(word) for word in command.entries() + arguments.entries()])
        elif arguments:  # leaving them out would run another program on the GPUs
            text = "These cannot be carried over alone. Add the image's entrypoint as `command`."
            raise Invalid({arguments.path: text})

    def _expanded(self, part: Part) -> str:
        """Kubernetes replaces `$(NAME)` and `$$`, where Fairway takes text as it is."""

        def replacement(found: re.Match[str]) -> str:
            if found[1] in self._late_variables:
                self._leave_out(part.path, f"{found[0]} stays as text. Have a shell read ${found[1]}.")
            value = str(self.job.get("env", {}).get(found[1], found[0])) if found[1] else "$"
            self._room -= len(value)
            if self._room < 0:
                raise Invalid({part.path: "With its variables expanded, the job is larger than the limit of 1 MiB."})
            return value

        return REFERENCE.sub(replacement, part.text())

    def _mounts(self, container: Part, pod: Part) -> None:
        volumes = {volume["name"].text(): volume for volume in pod["volumes"].entries()}
        for mount in container["volumeMounts"].entries():
            name, path = mount["name"].text(), mount["mountPath"].text()
            if (volume := volumes.get(name)) is None:
                raise Invalid({mount["name"].path: f"The pod has no volume named {name!r}."})
            if claim := volume["persistentVolumeClaim"]:
                self._add("volumes", mount, {"claim": claim["claimName"].text(), "path": path})
                mount["readOnly"].use_if("false")
            elif secret := volume["secret"]:
                self._add("secrets", mount, {"name": secret["secretName"].text(), "path": path})
                mount["readOnly"].use()
            else:
                mount.use()
                volume.use()
                if not ("emptyDir" in volume.names() and path.rstrip("/") in ALWAYS_MOUNTED):
                    self._leave_out(volume.path, f"Nothing is mounted at {path}: only claims and Secrets can be.")

    def _pod(self, pod: Part) -> None:
        pod["restartPolicy"].use_if("Never")
        for secret in pod["imagePullSecrets"].entries():
            self._add("pull_secrets", secret, secret["name"].text())
        for toleration in pod["tolerations"].entries():
            if toleration["key"]:
                toleration.use()
                self._add("tolerations", toleration, toleration["key"].text())

    def _set(self, name: str, part: Part, value: Any = None) -> None:
        self.origins[name] = part.path
        if part:
            self.job[name] = part.text() if value is None else value

    def _put(self, name: str, key: str, part: Part, value: str) -> None:
        self.job.setdefault(name, {})[key] = value
        self.origins.setdefault(name, part.path)
        self.origins[f"{name}.{key}"] = part.path

    def _add(self, name: str, part: Part, value: Any) -> None:
        entries = self.job.setdefault(name, [])
        self.origins.setdefault(name, part.path)
        self.origins[f"{name}.{len(entries)}"] = part.path
        entries.append(value)

    def _leave_out(self, path: str, hint: str) -> None:
        self.left_out[path] = f"Not carried over. {hint}".rstrip()


def _devices(resources: Part) -> list[str]:
    names = resources["limits"].names() + resources["requests"].names()
    return [name for name in names if name in (GPU, SHARED_GPU) or name.startswith(MIG_PREFIX)]
