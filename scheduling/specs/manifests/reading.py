"""Reads a request that holds a manifest into the fields and roles of a job."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rest_framework import serializers

from scheduling.models import Job
from scheduling.pods import train_jobs
from scheduling.pods.elastic import ElasticPolicy, find_fixed_size
from scheduling.pods.fields import Field, Path
from scheduling.pods.kinds import JOB, LEADER_WORKER_SET, POD, POD_GROUP, PYTORCH_JOB, TRAIN_JOB, JobKind, job_kind
from scheduling.snapshot import catalog
from scheduling.specs.jobs import JobSpec
from scheduling.specs.manifests import batch_jobs, companions, overrides
from scheduling.specs.manifests.claims import take_claim_templates
from scheduling.specs.manifests.queueing import QueueingFields
from scheduling.specs.manifests.source import Note, PodGroup, SourceObject, parse_objects
from scheduling.specs.manifests.templates import PodTemplates, drop_unusable_metrics, gpu_requests
from scheduling.specs.workers import AUTO
from tenants.errors import Invalid, Location
from tenants.hardware.accelerators import GPU_RESOURCE, MIG_PREFIX
from tenants.models import Cluster, Pool, Tenant, Tier
from tenants.specs.base import StrictSerializer, unknown_key, validated_as
from tenants.specs.sizes import small_sizes_in

OBJECT_FIELDS = ["apiVersion", "kind", "metadata", "spec", "status"]
METADATA_FIELDS = ["name", "generateName", "namespace", "labels", "annotations"]
# The request's fields that are merged into the manifest, and so are not given to the job a second time.
CONSUMED = (
    *("manifest", "companions", "strict", "cpu", "memory", "scratch", "resources", "node_selector", "tolerations"),
    *("volumes", "secrets", "pull_secrets", "pod"),
)
SLICE_FIELDS = ("mig", "shared", "gpu_memory")


@dataclass(frozen=True)
class SubmitterChoices:
    """The team that a job is submitted for, and the pools and tiers that its manifest may pick from."""

    team: Tenant
    team_pools: Sequence[Pool]
    tiers: Sequence[Tier]
    gpu_resources: frozenset[str]  # the names that all pools give their GPUs
    find_pools: Callable[[tuple[str, ...], str], list[Pool]]  # by name, or else the team's, that have this resource


@dataclass(frozen=True)
class ManifestJob:
    """What was read from a manifest, ready to be drafted like any other job."""

    values: dict[str, Any]  # as a job is written, with the object and its companions as they are stored
    roles: list[dict[str, Any]]  # entries for `Job.set_roles`
    places: dict[str, Location]  # where in the manifest each of the job's fields came from
    notes: list[Note]
    locate: Callable[[Path], Location]  # where a field of the stored object was written


class ManifestOptions(JobSpec):
    """The fields of a request beside its manifest, each checked alone. The whole job is checked once it is read."""

    name = serializers.CharField(max_length=100, required=False)

    def to_internal_value(self, data: Any) -> Any:
        return StrictSerializer.to_internal_value(self, data)  # which does not ask for an image

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        return attrs


class ManifestReader:
    """Reads one request. Its methods raise Invalid, with the field's path in the request and its line."""

    def __init__(self, request: Mapping[str, Any]) -> None:
        self.request = request
        self.options = validated_as(ManifestOptions, request)
        if self.options.get("roles"):
            raise Invalid({"roles": "A manifest has its own roles, so give one or the other."})
        objects = parse_objects(request["manifest"], "manifest")
        objects += parse_objects(self.options.get("companions", []), "companions")
        self.companions = list(filter(companions.is_companion, objects))
        self.job, self.kind = _find_job([each for each in objects if not companions.is_companion(each)])
        self.queueing = QueueingFields(self.job)
        with self.job.locating_errors():
            self.namespace = self._objects()[0]["metadata"]["namespace"].text()

    def read(self, site: SubmitterChoices) -> ManifestJob:
        """Checks the manifest, applies the request's overrides, and returns the job's fields and roles."""
        labels = self.options.get("labels", {})
        with self.job.locating_errors():
            self._read_top_level(site.team)
            for written in (self.job, *self.companions):
                if problems := small_sizes_in(written.value):
                    raise written.invalid(problems)
            pools = self._choose_pools(site)
            cluster = pools[0].cluster
            templates = PodTemplates(self.job, self.kind, [pools[0].resource, *site.gpu_resources])
            self._check_operator(cluster)
            self._apply_worker_count(templates, site.team, cluster)
            claims = take_claim_templates(self.job, self.kind)
            self._check_templates(templates, pools)
            self._apply_options(templates)
            found = self._apply_elastic_policy(templates) if self.kind is PYTORCH_JOB else {}
            found |= self._fields_of_pods(templates, is_elastic=bool(found)) | self._fields_of_queueing(site, cluster)
            roles = templates.roles(self.options["workers"])
        # On a launcher or a worker, a label that is meant for the leader would draw a Service's traffic.
        withheld = sorted(key for key, text in found["labels"].value.items() if labels.get(key, text) == text)
        for role in roles if withheld and len(roles) > 1 else ():
            role["without_labels"] = withheld
        for role in roles if self._is_overridden("gpu_memory") else ():
            role["template"] = overrides.without_gpus(role["template"], templates.gpu_resources)
        stored = companions.read_companions(self.companions, site.team.namespace)
        sent = {(each["kind"], each["metadata"]["name"]) for each in stored}  # as in a job's `spec`, sent again
        stored += [claim for claim in claims if (claim["kind"], claim["metadata"]["name"]) not in sent]
        given = {name: value for name, value in self.request.items() if name not in CONSUMED}
        values = given | {name: each.value for name, each in found.items() if each and not self._is_overridden(name)}
        values |= templates.summary(roles) | {"manifest": self.job.value, "companions": stored}
        values |= {"tenant": site.team.name, "pool": [pool.name for pool in pools]}
        values["labels"] = found["labels"].value | labels
        paths = templates.paths(roles) | {name: each.path for name, each in found.items()}
        return ManifestJob(values, roles, self._places(paths), self._notes(), self.job.place)

    def _is_overridden(self, name: str) -> bool:
        """Returns whether the request has its own value for this field of a job."""
        value = self.request.get(name)
        return value is not False and value not in (None, "", [], {}, AUTO)

    def _objects(self) -> list[Field]:
        """Returns the job's object, or each Pod of a group."""
        return self.job.fields["items"].entries() if self.kind is POD_GROUP else [self.job.fields]

    def _read_top_level(self, team: Tenant) -> None:
        """Checks the object's own fields, and takes out those that are for a queue."""
        job = self.job
        if self.kind is TRAIN_JOB:  # as in a job's `spec`, which may be sent again
            job.value.pop(train_jobs.RUNTIME, None)
        for obj in self._objects():
            obj.value["metadata"] = obj["metadata"].mapping()
            job.drop_cluster_state(obj, team.namespace)
            _check_top_level_fields(obj, is_created=bool(self.kind.operator))
        self.queueing.take_labels(job.fields)
        self.queueing.take_policies(self.kind)
        if self.kind is JOB:
            batch_jobs.check_job_spec(job.fields["spec"])

    def _choose_pools(self, site: SubmitterChoices) -> list[Pool]:
        """Returns the pools that the request names, or that a queue's name picks, and that have the job's GPUs."""
        names = tuple(self.options.get("pools", ()))
        picked = self.queueing.pool(site.team_pools, is_overridden=bool(names))
        asked = gpu_requests(self.job.fields, site.gpu_resources)
        resource = str(asked[0].path[-1]) if asked else ""
        if resource.startswith((GPU_RESOURCE, MIG_PREFIX)) and resource not in site.gpu_resources:
            resource = GPU_RESOURCE  # a slice, which a pool of whole GPUs gives
        if self.options.get("mig") or self.options.get("shared"):
            resource = GPU_RESOURCE
        try:
            return site.find_pools(names or ((picked,) if picked else ()), resource)
        except Invalid as error:
            if names or not asked:
                raise
            raise asked[0].error(error.detail) from None

    def _check_operator(self, cluster: Cluster) -> None:
        """Refuses a kind of job whose operator is known not to be installed in the cluster."""
        kind = self.kind
        served = catalog.served_kinds(cluster) if kind.operator else None
        if served is not None and f"{kind.api_version}/{kind.name}" not in served:
            problem = (
                f"{cluster} cannot run a {kind.title}: {kind.operator} ({kind.api_version}) is not installed there."
            )
            raise self.job.fields["kind"].error(problem)

    def _apply_worker_count(self, templates: PodTemplates, team: Tenant, cluster: Cluster) -> None:
        """Fixes how many pods the object has, which for a TrainJob depends on its runtime."""
        if self.kind is PYTORCH_JOB:
            drop_unusable_metrics(self.job)
        if self.kind is TRAIN_JOB:
            self._add_runtime(team, cluster)
        if "workers" in self.request and self.options["workers"] != sum(each.count for each in templates.pod_sets()):
            overrides.override_workers(self.job.value, self.kind, self.options["workers"])
            if self.kind is TRAIN_JOB:
                self._add_runtime(team, cluster)

    def _add_runtime(self, team: Tenant, cluster: Cluster) -> None:
        """Merges the training runtime that a TrainJob names into it, so that its pod templates can be read."""
        spec, (kind, name) = self.job.fields["spec"], train_jobs.runtime_ref(self.job.value)
        runtimes = catalog.training_runtimes(cluster, team.namespace)
        known = {each["metadata"]["name"]: each for each in runtimes if each["kind"] == kind}
        if name not in known:
            problem = f"{cluster} has no {kind[:40]} named {name[:253]}. It has: {', '.join(sorted(known)) or 'none'}."
            raise spec["runtimeRef"]["name"].error(problem)
        try:
            self.job.value = train_jobs.with_runtime(self.job.value, known[name])
        except (AttributeError, KeyError, TypeError):  # layers are merged before the result can be checked
            raise spec.error(f"The TrainJob's changes do not fit the pods of the runtime {name}.") from None
        self.queueing.take_labels(self.job.fields[train_jobs.RUNTIME])

    def _check_templates(self, templates: PodTemplates, pools: Sequence[Pool]) -> None:
        """Removes the queueing fields from each pod template, and validates what is left."""
        for template in templates.written():
            spec = template["spec"]
            self.queueing.take_pod_fields(spec)
            self.queueing.take_pod_affinity(template, pools)
            if not self.kind.operator:
                self.queueing.time_limits += filter(None, [self.job.take(spec["activeDeadlineSeconds"])])
            if "image" in self.options:  # which a manifest may then leave out
                spec["containers"].entries()[0].mapping().setdefault("image", self.options["image"])
            templates.check(template)

    def _apply_options(self, templates: PodTemplates) -> None:
        """Applies the request's own fields. One that says what the manifest says already is no override."""
        copies = self.options["workers"]
        summary = templates.summary(templates.roles(copies))
        given = {
            name: value
            for name, value in self.options.items()
            if (value or (name, value) == ("gpus", 0)) and value != summary.get(name)
        }
        written = templates.written()
        overrides.override_templates([each.value for each in written], self.kind, given, templates.gpu_resources)
        for template in written if "pod" in given else ():
            templates.check(template)
        if self.kind is TRAIN_JOB:
            overrides.write_trainer_overrides(self.job.value, templates.main_container(templates.roles(copies)), given)

    def _apply_elastic_policy(self, templates: PodTemplates) -> dict[str, Field]:
        """Brings a PyTorchJob to its full size, and returns the `min_workers` that its `elasticPolicy` gives it."""
        elastic, roles = ElasticPolicy(self.job.value), templates.roles(1)
        elastic.check_range()
        workers, sizes = sum(role["workers"] for role in roles), elastic.get_range()
        if not (sizes and roles[-1]["gpus"]):
            return {}
        most = workers if "workers" in self.request else sizes[1]
        fewest = self.options.get("min_workers") or min(sizes[0], most)
        if setting := find_fixed_size((role["template"] for role in roles), fewest, most, has_rendezvous=True):
            text = f"It is not elastic, since it sets {setting}. Remove that, and each attempt is told its size."
            self.job.note(elastic.policy.path, text, is_left_out=False)
            return {}
        elastic.set_range(fewest, most)
        if fewest < most:
            text = f"It runs on {fewest:,} to {most:,} pods, as room allows. Each attempt is charged for its size."
            if not self.options.get("checkpoint"):
                text += " It grows only if you declare its checkpoints."
            self.job.note(elastic.policy.path, text, is_left_out=False)
        return {"min_workers": Field(fewest, elastic.policy["minReplicas"].path)}

    def _fields_of_pods(self, templates: PodTemplates, *, is_elastic: bool) -> dict[str, Field]:
        """Returns the job's fields that follow from its name and its pods, each with the path that it came from."""
        metadata, pod_sets, slices = self._objects()[0]["metadata"], templates.pod_sets(), templates.slices()
        name = metadata["name"] or metadata["generateName"] or metadata["name"]
        found = {"name": Field(name.text().rstrip("-") or None, name.path)}
        labels = {} if self.kind.operator else templates.common_labels()
        if self.kind is not POD_GROUP:
            labels |= {key: metadata["labels"][key].text() for key in metadata["labels"].mapping()}
        if self.kind is LEADER_WORKER_SET:
            found["kind"] = Field(Job.Kind.SERVICE, ("kind",))
        elif not self.kind.operator:
            found |= self._fields_of_own_pods([template["spec"] for template in templates.written()])
        for pod_set in (each for each in pod_sets if each.min_count < each.count and not is_elastic):
            text = f"Room for all {pod_set.count} pods of {pod_set.name} is held and charged from the start."
            self.job.note(pod_set.path[:-1], text, is_left_out=False)
        found["labels"] = Field(labels, metadata["labels"].path)
        return found if any(map(self._is_overridden, SLICE_FIELDS)) else found | slices

    def _fields_of_own_pods(self, specs: Sequence[Field]) -> dict[str, Field]:
        """Returns how often, or whether for ever, Fairway starts a Job's or a Pod's pods again."""
        for spec in specs:
            batch_jobs.check_mounts(spec)
            if spec["restartPolicy"].value != specs[0]["restartPolicy"].value:
                raise spec["restartPolicy"].error("The Pods of a file run as one gang, so they need one restartPolicy.")
        found = {"retries": batch_jobs.read_retries(self.job, specs[0])}
        retries = self.options["retries"] if self._is_overridden("retries") else found["retries"].value
        if batch_jobs.is_service(self.job, specs[0], retries):
            found["kind"] = Field(Job.Kind.SERVICE, specs[0]["restartPolicy"].path)
        if self.kind is JOB:
            batch_jobs.check_runs_as_gang(self.job.fields["spec"], retries)
        return found

    def _fields_of_queueing(self, site: SubmitterChoices, cluster: Cluster) -> dict[str, Field]:
        """Returns the tier, time limit and topology that the manifest's queueing fields ask for."""
        queueing, found = self.queueing, {}
        if tier := queueing.tier(site.tiers, cluster, is_overridden=self._is_overridden("tier")):
            found["tier"] = Field(tier, (*queueing.tiers, *queueing.priorities)[0].path)
        if limit := queueing.time_limit():
            found["time_limit"] = Field(f"{limit.value}s", limit.path)
        if not self._is_overridden("topology") and (asked := queueing.topology(cluster)):
            found["topology"] = Field({"level": asked.level, "required": asked.required}, asked.source.path)
        return found

    def _places(self, paths: Mapping[str, Path]) -> dict[str, Location]:
        """Returns the place of each of the job's fields: in the manifest, unless the request overrides it."""
        places = {"manifest_name": self.job.place(("metadata", "name"))}
        for name, path in paths.items():
            own = name.split(".", 2)[2] if name.startswith("roles.") and name.count(".") > 1 else name
            places[name] = Location(own) if self._is_overridden(own.partition(".")[0]) else self.job.place(path)
        return places

    def _notes(self) -> list[Note]:
        """Returns what Fairway took over, in the file's order. With `strict`, refuses what was left out instead."""
        notes = [note for each in (self.job, *self.companions) for note in each.notes]
        notes.sort(key=lambda note: note.place.line or 0)
        if self.options.get("strict") and (left_out := {n.place: n.detail for n in notes if n.is_left_out}):
            refusal = Invalid.at(left_out)
            refusal.code = "not_carried_over"
            raise refusal
        return notes


def _check_top_level_fields(obj: Field, *, is_created: bool) -> None:
    """Refuses an unknown field at the top of an object, and a name under which it could not be created."""
    name, prefix = obj["metadata"]["name"], obj["metadata"]["generateName"]
    for holder, known in ((obj, OBJECT_FIELDS), (obj["metadata"], METADATA_FIELDS)):
        for key in holder.mapping():
            if key not in known:
                raise holder[key].error(unknown_key(key, known))
    chosen = name if name.text() or not prefix.text() else Field(prefix.text() + "1", prefix.path)
    if is_created:
        companions.check_name(chosen.required())
    obj["spec"].required()


def _find_job(objects: Sequence[SourceObject]) -> tuple[SourceObject, JobKind]:
    """Returns the one job among objects that are not companions, and refuses any other."""
    jobs = [(each, kind) for each in objects if (kind := job_kind(each.value))]
    companions.refuse_other_kinds([each for each in objects if not job_kind(each.value)])
    if not jobs:
        raise Invalid({"manifest": "This holds no job, only objects that could go with one."})
    if len(jobs) > 1 and all(kind is POD for _, kind in jobs):
        return PodGroup([pod for pod, _ in jobs]), POD_GROUP
    if len(jobs) > 1:
        problem = f"{jobs[1][0].title} is a second job. Submit each from a file of its own, or join them in a JobSet."
        raise jobs[1][0].invalid({("kind",): problem})
    return jobs[0]
