"""Submits, reruns and cancels parameter sweeps, and releases their jobs into the queue up to the sweep's cap.

The cap is enforced outside the engine: the jobs behind it are marked as throttled, and the engine never sees those.
"""

import json
from collections.abc import Iterable
from copy import copy
from datetime import datetime
from typing import Any

from django.db import transaction
from django.db.models import Max
from django.utils import timezone

from scheduling.actions.attempts.lifecycle import State, record_events, request_cycle
from scheduling.actions.jobs.cancel import cancel_jobs, require_owner_or_lead
from scheduling.actions.jobs.conflicts import needs_unique_name
from scheduling.actions.jobs.drafts import Drafter, draft_job, draft_nested_job
from scheduling.actions.jobs.idempotency import IdempotencyKey
from scheduling.actions.jobs.rules import check_feasible
from scheduling.actions.jobs.submit import check_queue_limit, lock_team
from scheduling.credentials.masking import mask_for, refuse_hidden
from scheduling.models import Job, Sweep
from scheduling.pods.requests import main_container
from scheduling.specs.jobs import to_stored, write_for_resubmitting
from scheduling.specs.sweeps import CapSpec, RerunSpec, SweepSpec
from tenants.access import actor_for_user
from tenants.actions.audit import record
from tenants.actor import Actor, Role
from tenants.errors import Conflict, Invalid
from tenants.specs.base import validated
from tenants.specs.sizes import allowing_sizes_of

MAX_BYTES = 16 * 2**20  # for the specs of all a sweep's jobs together
MAX_NAME_PREFIX_LENGTH = 95  # leaves room in a job's name for its number


def draft_sweep(values: Any, *, actor: Actor) -> tuple[Sweep, Job]:
    """Returns the unsaved sweep that these values describe, and the draft that its variants are made from."""
    fields = validated(SweepSpec(data=values))
    refuse_hidden({name: values.get(name) for name in ("grid", "variants")})
    base = draft_nested_job(fields["job"], actor=actor)
    if base.kind != Job.Kind.BATCH:
        raise Invalid({"job.kind": "The jobs of a sweep must end by themselves, so their kind is batch."})
    if base.lease_s or base.concurrency_group:
        field = "lease" if base.lease_s else "concurrency_group"
        raise Invalid({f"job.{field}": "The jobs of a sweep cannot have one. Submit them in bulk instead."})
    if any(companion["kind"] == "Service" for companion in base.companions):
        raise Invalid({"job.manifest": "The jobs of a sweep would share this manifest's Service, and meet each other."})
    if needs_unique_name(base):
        problem = "The jobs of a sweep would all have this name in the cluster. Use generateName."
        raise Invalid({"manifest_name": problem}).relocate(base.places).nest_under("job")
    spec, variants, size = to_stored(write_for_resubmitting(base)), fields["variants"], 0
    if not base.manifest:
        _check_variables_reach(base, {name for variant in variants for name in variant})
    templates = [role.template for role in base.pod_sets()] if base.roles else []
    shared_size = len(json.dumps([spec, templates, base.companions]))
    for variant in variants:
        if (size := size + shared_size + len(json.dumps(variant))) > MAX_BYTES:
            raise Invalid({"job.env": f"A sweep's jobs may come to {MAX_BYTES // 2**20} MiB in all."})
    sweep = Sweep(tenant=base.tenant, name=base.name, spec=spec, variants=variants, max_running=fields["max_running"])
    sweep.owner_id, sweep.token_id, sweep.submitted_by = actor.user_id, actor.token_id, actor.name
    return sweep, base


def submit_sweep(values: Any, *, actor: Actor, idempotency_key: str = "") -> tuple[Sweep, bool]:
    """Submits a sweep with all its jobs, or nothing. Returns the sweep, and whether it is new.

    A repeat under one key returns the sweep that the first request made.
    """
    key = IdempotencyKey.for_request(idempotency_key, values)
    if first := key.find_first(Sweep, actor):  # before drafting, which can take seconds
        return first, False
    sweep, base = draft_sweep(values, actor=actor)
    sweep.idempotency_key, sweep.fingerprint = key.value, key.fingerprint
    jobs = _draft_variants(sweep, base, range(len(sweep.variants)), actor)
    with transaction.atomic():
        lock_team(sweep.tenant)
        if first := key.find_first(Sweep, actor, sweep.tenant):
            return first, False
        sweep.save()
        _save_sweep_jobs(sweep, jobs, actor)
        new = {"jobs": len(sweep.variants), "max_running": sweep.max_running}
        record("sweep.submit", sweep, actor=actor, tenant=sweep.tenant, new=new)
    return sweep, True


def cancel_sweep(sweep: Sweep, *, actor: Actor) -> None:
    """Cancels the sweep's unfinished jobs. If it has none, nothing changes."""
    with transaction.atomic():
        sweep = _authorize_and_lock(sweep, actor)
        if count := sweep.jobs.unfinished().count():
            record("sweep.cancel", sweep, actor=actor, tenant=sweep.tenant, new={"jobs": count})
    cancel_jobs(sweep.jobs.all(), actor, "its sweep was cancelled.")


def rerun_sweep(sweep: Sweep, values: Any, *, actor: Actor) -> int:
    """Submits a new job for each variant whose latest job ended unsuccessfully, or ended at all. Returns how many.

    The jobs must meet today's rules, and still belong to the sweep's owner.
    """
    require_owner_or_lead(sweep, actor, "change this sweep")
    if sweep.owner and not actor_for_user(sweep.owner).has_role(Role.MEMBER, sweep.tenant_id):
        raise Conflict("owner_gone", f"{sweep.owner} can no longer submit for {sweep.tenant}. Submit a new sweep.")
    if names := ", ".join(list(mask_for(sweep, actor).names)[:5]):
        text = f"This would run with the {names} that {sweep.submitted_by} gave. Clone the sweep, and enter your own."
        raise Conflict("credentials_needed", text)
    states = [State.FAILED, State.CANCELLED] + [State.SUCCEEDED] * (validated(RerunSpec(data=values))["which"] == "all")
    latest = sweep.jobs.order_by().values("variant").annotate(latest=Max("pk")).values("latest")
    over = Job.objects.filter(pk__in=latest, state__in=states).order_by("variant").values_list("variant", flat=True)
    if not (variants := list(over.all())):
        return 0
    with allowing_sizes_of(sweep.spec):  # before the locks, as a thousand manifests take seconds to read
        drafts = _draft_variants(sweep, draft_job(sweep.spec, actor=actor), variants, actor)
    with transaction.atomic():
        lock_team(sweep.tenant)
        sweep, still_over = lock_sweep(sweep.pk), set(over.all())
        if jobs := [job for job in drafts if job.variant in still_over]:
            _save_sweep_jobs(sweep, jobs, actor)
            record("sweep.rerun", sweep, actor=actor, tenant=sweep.tenant, new={"jobs": len(jobs)})
    return len(jobs)


@transaction.atomic
def set_sweep_cap(sweep: Sweep, values: Any, *, actor: Actor) -> Sweep:
    """Changes how many of the sweep's jobs may be queued or running.

    Lowering the cap stops no job: none is released until enough have ended.
    """
    sweep = _authorize_and_lock(sweep, actor)
    old, new = {"max_running": sweep.max_running}, dict(validated(CapSpec(data=values)))
    if new != old:
        if job := sweep.jobs.unfinished().order_by("-tier__priority").first():
            actor.require_tier(job.tier)
        sweep.max_running = new["max_running"]
        sweep.save(update_fields=["max_running"])
        record("sweep.update", sweep, actor=actor, tenant=sweep.tenant, old=old, new=new)
        release_throttled_jobs(sweep, timezone.now())
    return sweep


def lock_sweep(sweep_id: int) -> Sweep:
    """Locks a sweep. Take this lock after its team's, and before any of its jobs'."""
    return Sweep.objects.including().select_for_update(no_key=True).get(pk=sweep_id)


def release_throttled_jobs(sweep: Sweep, now: datetime) -> None:
    """Releases a locked sweep's throttled jobs into the queue, oldest first, up to its cap.

    A released job counts against the cap until it is over, through preemptions and retries.
    """
    room = None if sweep.max_running is None else max(0, sweep.max_running - sweep.jobs.active().count())
    if due := list(sweep.jobs.throttled().order_by("pk").values_list("pk", flat=True)[:room]):
        Job.objects.throttled().filter(pk__in=due).update(throttled=False, released_at=now)
        record_events(due, "queue", "Its sweep let it into the queue.", now)


def _draft_variants(sweep: Sweep, base: Job, variants: Iterable[Any], actor: Actor) -> list[Job]:
    """Returns an unsaved job for each of these indexes into the sweep's variants."""
    check_feasible(base, timezone.now())
    drafter, jobs = Drafter(actor), []
    for index in variants:
        job = _with_variables(base, sweep.variants[index])
        if base.manifest:  # each kind has its own places for variables, which its reader knows
            read = drafter.draft(sweep.spec | {"env": job.env, "pool": base.pools})
            job.manifest, job.roles = read.manifest, read.roles
        job.name, job.variant, job.throttled = f"{sweep.name[:MAX_NAME_PREFIX_LENGTH]}-{index + 1}", index, True
        job.owner_id, job.token_id, job.submitted_by = sweep.owner_id, sweep.token_id, sweep.submitted_by
        jobs.append(job)
    return jobs


def _save_sweep_jobs(sweep: Sweep, jobs: list[Job], actor: Actor) -> None:
    """Saves the drafts as throttled jobs of the sweep, and releases as many as its cap allows."""
    now = timezone.now()
    for job in jobs:
        job.sweep, job.submitted_at = sweep, now
    check_queue_limit(sweep.tenant, len(jobs))
    Job.objects.bulk_create(jobs)
    record_events([job.pk for job in jobs], "submit", f"Submitted by {actor.name}, in {sweep}.", now, actor)
    release_throttled_jobs(sweep, now)
    request_cycle(jobs[0].cluster_id)


def _with_variables(base: Job, variables: dict[str, str]) -> Job:
    """Returns a copy of the job with these variables, in place of its own and its roles' of the same names."""
    job = copy(base)
    job.env = base.env | variables
    job.roles = [entry | {"env": entry["env"] | variables} if "env" in entry else entry for entry in base.roles]
    return job


def _check_variables_reach(base: Job, names: set[str]) -> None:
    """Refuses a sweep of a variable that `pod` or `secrets` would overrule, so that all its jobs would be the same."""
    probe = "the value of the sweep"
    for role in _with_variables(base, dict.fromkeys(names, probe)).pod_sets():
        found = {each["name"]: each.get("value") for each in main_container(role.template["spec"])["env"]}
        if overruled := sorted(name for name in names if found[name] != probe):
            raise Invalid({"job": f"The sweep varies {overruled[0]}, which the job also sets in pod or secrets."})


def _authorize_and_lock(sweep: Sweep, actor: Actor) -> Sweep:
    require_owner_or_lead(sweep, actor, "change this sweep")
    return lock_sweep(sweep.pk)
