"""Checks the pod templates of a manifest's job, and reads its roles from them."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from scheduling.engine.types import MAX_ROLES, MAX_WORKERS
from scheduling.pods import Manifest
from scheduling.pods.fields import Field, Path, put
from scheduling.pods.kinds import JOB, POD, POD_GROUP, JobKind
from scheduling.pods.pod_sets import ManifestPodSet
from scheduling.pods.requests import accelerators, main_container, named_requests
from scheduling.pods.roles import RoleEntry, build_role_entry, slice_fields
from scheduling.specs.manifests.batch_jobs import build_pod_template
from scheduling.specs.manifests.source import SourceObject, list_containers
from scheduling.specs.workers import ROLE_NAME
from tenants.errors import Invalid
from tenants.formats.labels import LABEL_VALUE
from tenants.hardware.accelerators import MIG_PREFIX, device_for_resource, is_accelerator
from tenants.specs.pods import check_template


@dataclass(frozen=True)
class PodTemplates:
    """A live view of a job object's pod templates, which follows the changes made to that object."""

    job: SourceObject
    kind: JobKind
    gpu_resources: Sequence[str]  # the names that pools give their GPUs, with that of the job's own pools first

    def pod_sets(self) -> list[ManifestPodSet]:
        return self.kind.pod_sets(self.job.value)

    def written(self) -> list[Field]:
        """Returns the templates that the object itself holds, and not those that its operator fills in."""
        return list(filter(None, (self.job.at(pod_set.path) for pod_set in self.pod_sets())))

    def check(self, template: Field) -> None:
        """Checks one of the object's templates, and replaces it by its cleaned form."""
        value, is_pod = template.mapping(), self.kind in (POD, POD_GROUP)
        own = {key: value[key] for key in ("metadata", "spec")} if is_pod else value
        try:
            checked = check_template(own, whole=True, declared=self.gpu_resources)
        except Invalid as error:
            raise self.job.invalid({(*template.path, inner): text for inner, text in error.problems.items()}) from None
        if is_pod:
            names = {key: name for key, name in value["metadata"].items() if key in ("name", "generateName")}
            checked = value | checked | {"metadata": names | checked["metadata"]}
        value.clear()
        value |= checked
        for container in list_containers(template["spec"]):
            self._complete_gpu_limits(container)

    def roles(self, copies: int) -> list[RoleEntry]:
        """Returns the roles of the checked object. `copies` is the number of workers if it is a Pod."""
        pod_sets, spec, roles = self.pod_sets(), self.job.fields["spec"], []
        if len(pod_sets) > MAX_ROLES:
            raise spec.error(f"This has {len(pod_sets):,} roles, and the limit is {MAX_ROLES}.")
        if (workers := sum(each.count for each in pod_sets)) > MAX_WORKERS:
            raise spec.error(f"This has {workers:,} pods, and the limit is {MAX_WORKERS:,}.")
        is_gpu = partial(is_accelerator, declared=self.gpu_resources)
        for each in pod_sets:
            if not re.fullmatch(LABEL_VALUE if self.kind.operator else ROLE_NAME, each.name):
                raise Field(None, each.path).error(f"{each.name[:80]!r} cannot be the name of a role.")
            template = each.template if self.kind.operator else build_pod_template(each, self.job.value)
            count = copies if self.kind is POD else each.count
            roles.append(build_role_entry(each.name, count, template, is_gpu))
            if self.kind is POD_GROUP:
                roles[-1]["wait_for"] = True  # in Kubernetes, no Pod would be stopped because another had ended
        return roles

    def main_container(self, roles: Sequence[RoleEntry]) -> Manifest:
        """Returns the main container of the role that has the most GPUs."""
        return main_container(max(roles, key=_size)["template"]["spec"], self.gpu_resources)

    def summary(self, roles: Sequence[RoleEntry]) -> dict[str, Any]:
        """Returns the flat fields that stand for these roles on pages and in lists."""
        main = self.main_container(roles)
        return {
            "image": main["image"],
            "command": [*main["command"], *main.get("args", ())] if main.get("command") else [],
            "workers": sum(role["workers"] for role in roles),
            "gpus": max(role["gpus"] for role in roles),
        }

    def common_labels(self) -> dict[str, str]:
        """Returns the labels that every template has. No others may be the job's, whose labels reach all pods."""
        first, *others = (template["metadata"]["labels"].mapping() for template in self.written())
        return {key: text for key, text in first.items() if all(other.get(key) == text for other in others)}

    def slices(self) -> dict[str, Field]:
        """Returns the job's `mig` or `shared`, if the pods ask for slices. Refuses two kinds of GPU in one job."""
        asked = list(self._gpu_limits())
        resource = str(asked[0].path[-1]) if asked else ""
        for other in asked:
            if other.path[-1] != resource:
                raise other.error(f"A job takes one kind of GPU or slice, and this one also asks for {resource}.")
        device = device_for_resource(resource)
        if device is None and resource.startswith(MIG_PREFIX):  # an unknown profile, which the job's spec refuses
            return {"mig": Field(resource.removeprefix(MIG_PREFIX), asked[0].path)}
        return {name: Field(value, asked[0].path) for name, value in slice_fields(device or "").items() if value}

    def paths(self, roles: Sequence[RoleEntry]) -> dict[str, Path]:
        """Returns where each role's fields are in the object. The job's own are those of its largest role."""
        paths: dict[str, Path] = {}
        sizes = {role["name"]: _size(role) for role in roles}
        for pod_set in sorted(self.pod_sets(), key=lambda each: sizes[each.name]):
            own = _paths_in(Field(pod_set.template, pod_set.path)["spec"], self.gpu_resources)
            own["workers"] = ("spec", "parallelism") if self.kind is JOB else pod_set.path[:-1]
            paths |= own | {f"roles.{pod_set.name}.{name}": path for name, path in own.items()}
            paths[f"roles.{pod_set.name}"] = paths["roles"] = pod_set.path
        return paths

    def _gpu_limits(self) -> Iterator[Field]:
        for pod_set in self.pod_sets():
            for container in list_containers(Field(pod_set.template, pod_set.path)["spec"]):
                asked = accelerators(named_requests(container.value), self.gpu_resources)
                yield from (container["resources"]["limits"][name] for name in asked)

    def _complete_gpu_limits(self, container: Field) -> None:
        """Gives a container that only requests GPUs the equal limit on which Kubernetes insists."""
        requests, limits = container["resources"]["requests"], container["resources"]["limits"]
        for name in (name for name in requests.mapping() if is_accelerator(name, self.gpu_resources)):
            if limits[name].value is None:
                put(container.value, ("resources", "limits", name), requests[name].value)


def gpu_requests(job: Field, declared: Collection[str]) -> list[Field]:
    """Returns each request or limit for GPUs anywhere in an object whose templates have not been checked yet."""
    amounts = job.mappings_named("limits", "requests")
    asked = (each[name] for each in amounts for name in each.mapping() if is_accelerator(name, declared))
    return [each for each in asked if each.value not in (None, "0")]


def drop_unusable_metrics(job: SourceObject) -> None:
    """Removes a PyTorchJob's metrics if Kubernetes could never scale on them, or its maximum would be charged."""
    spec = job.fields["spec"]
    metrics = spec["elasticPolicy"]["metrics"]
    requested = {name for each in spec.mappings_named("limits", "requests") for name in each.mapping()}
    measured = [each["resource"] for each in metrics.entries()]
    are_idle = [m["target"]["type"].value == "Utilization" and m["name"].text() not in requested for m in measured]
    if are_idle and all(are_idle):
        text = "Not carried over: the pods request none of what this measures, so it would never add a worker."
        job.note(job.take(metrics).path, text)


def _size(role: Mapping[str, Any]) -> tuple[int, int]:
    return role["workers"] * role["gpus"], role["workers"]


def _paths_in(spec: Field, declared: Collection[str]) -> dict[str, Path]:
    """Returns the place in a pod's spec that each flat field stands for."""
    chosen = main_container(spec.value, declared)
    main = next(container for container in spec["containers"].entries() if container.value is chosen)
    requests, limits = main["resources"]["requests"], main["resources"]["limits"]
    amounts = {name: (requests[name] or limits[name]).path for name in requests.mapping() | limits.mapping()}
    return {
        **dict.fromkeys(("cpu", "memory", "resources"), main["resources"].path),
        **{name if name in ("cpu", "memory") else f"resources.{name}": path for name, path in amounts.items()},
        "gpus": next((limits[name] for name in amounts if is_accelerator(name, declared)), main["resources"]).path,
        **{name: main[name].path for name in ("image", "command")},
        **{name: spec[name].path for name in ("tolerations", "volumes")},
        "node_selector": (spec["nodeSelector"] or spec["affinity"]).path,
        "pod": spec.path,
    }
