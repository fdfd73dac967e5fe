"""Asks the cluster whether one job's pods have the objects that they refer to, and would be accepted."""

import json
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from scheduling.clusters.base import Backend
from scheduling.clusters.preflight import PreflightClient
from scheduling.control.backends import get_backend, get_namespaces
from scheduling.control.preflight.disks import choose_node_for_disk, list_unshareable_disks
from scheduling.control.reconcile import build_workload
from scheduling.credentials.masking import mask_of
from scheduling.models import Attempt, Job
from scheduling.pods import Manifest
from scheduling.pods.references import references
from scheduling.pods.roles import Role
from scheduling.snapshot.flavor_pools import flavor_name
from scheduling.snapshot.flavors import USUAL_REPLICAS
from scheduling.snapshot.preflight import PASSED, PreflightResult, has_custom_pod
from scheduling.snapshot.roles import get_demand, get_role_planner
from tenants.hardware.accelerators import time_slice

MAX_MISSING = 20  # objects that one answer names
# What a refusal says of objects that exist only for the dry run, or that its reader has no need to know.
SAMPLE_NAMES = r"""pods "run-r0-\S+" is forbidden: |ValidatingAdmissionPolicy 'fairway-.*? denied request: """


def check_draft(job: Job) -> PreflightResult:
    """Checks a job that has not been submitted. It writes nothing, in the database or the cluster."""
    backend = get_backend(job.cluster)
    if (namespaces := get_namespaces(backend)) is None:
        return PASSED
    refusals = dry_run_pods(job, backend)
    for companion in job.companions:
        if problem := namespaces.provide(job.tenant.namespace, companion, dry_run=True):
            refusals = dict.fromkeys(job.pools, problem)
    return replace(check_references(job, namespaces, [], brought=job.companions), refusals=refusals)


def check_references(
    job: Job,
    namespaces: PreflightClient,
    problems: list[str],
    brought: Collection[Manifest] = (),
    restarting: int | None = None,
) -> PreflightResult:
    """Looks up what the job's pods refer to, but for the objects that are yet to be `brought`."""
    coming, missing = {(each["kind"], each["metadata"]["name"]) for each in brought}, list(problems)
    terms: defaultdict[str, list[list[Manifest]]] = defaultdict(list)
    on_disk: defaultdict[str, list[Role]] = defaultdict(list)
    for role in job.pod_sets():
        for reference in references(role.template["spec"]):
            if (reference.kind, reference.name) not in coming and len(missing) < MAX_MISSING:
                found = namespaces.look_up(job.tenant.namespace, reference, restarting)
                missing += [found.problem] if found.problem else []
                terms[role.name] += found.node_terms
                on_disk[reference.name] += [role] * found.is_on_one_node
    shared = {name: roles for name, roles in on_disk.items() if sum(role.workers for role in roles) > 1}
    if shared and not job.wants_slices:
        missing += list_unshareable_disks(job, shared)
        sharing = {role.name for roles in shared.values() for role in roles}
        node = choose_node_for_disk(job, sharing, terms)
        for name in sharing if node else ():
            terms[name].append([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}])
    restricted = {role: each for role, each in terms.items() if each}
    return PreflightResult(tuple(dict.fromkeys(missing)), json.dumps(restricted, sort_keys=True) if restricted else "")


def dry_run_pods(job: Job, backend: Backend) -> dict[str, str]:
    """Returns, by pool, why the API server would refuse the job's pods there."""
    if not has_custom_pod(job):
        return {}
    device = time_slice(USUAL_REPLICAS) if job.shared else job.mig
    sample = {"pk": 0, "job": job, "number": 1, "tenant": job.tenant, "nodes": [""] * job.workers, "device": device}
    planner, demand, answers = get_role_planner(job.cluster), get_demand(job), {}
    team = planner.team_sizing(job.tenant)
    for pool in job.cluster.pools.filter(name__in=job.pools):
        roles = (sizing.role for sizing in planner.sizings(demand, flavor_name(pool.name, device), team))
        attempt = Attempt(pool=pool, resources={role.name: dict(role.resources) for role in roles}, **sample)
        answers[pool.name] = backend.check(build_workload(attempt))
    # The whole team reads a refusal, which may quote a value.
    return {pool: mask_of(job).text(re.sub(SAMPLE_NAMES, "", text)) for pool, text in answers.items() if text}
