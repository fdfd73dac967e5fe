import hashlib
import json
from datetime import datetime
from typing import Any

from django.conf import settings
from django.db import IntegrityError, transaction
from django.utils import timezone

from scheduling.actions.lifecycle import note, wake
from scheduling.actions.slices import narrow_to_slices
from scheduling.loading import load_largest, why_it_never_fits
from scheduling.models import Job
from scheduling.specs import JobSpec
from tenants.actions.audit import record
from tenants.actor import Actor, Role
from tenants.errors import Conflict, Forbidden, Invalid, NotFound, Refusal
from tenants.models import Pool, Tenant, Tier
from tenants.specs.base import validated
from tenants.units import format_bytes, format_cpu, format_duration

LONGEST_KEY = 200


class NeverFits(Refusal):
    status = 422


def submit_job(values: Any, *, actor: Actor, idempotency_key: str = "") -> tuple[Job, bool]:
    """Returns the job, and whether it is new: a repeat under one key gets the job that the first made."""
    fingerprint = fingerprint_for(values, idempotency_key)
    job, now = draft_job(values, actor=actor), timezone.now()
    if idempotency_key:
        job.idempotency_key, job.fingerprint = idempotency_key, fingerprint
        if first := _first_under_key(job):
            return first, False
    check_feasible(job, now)
    check_queue_room(job.tenant)
    try:
        with transaction.atomic():
            job.save()
            shape = {"pools": job.pools, "tier": job.tier.name, "workers": job.workers, "gpus": job.gpus}
            record("job.submit", job, actor=actor, tenant=job.tenant, new=shape)
            note(job, "submit", f"Submitted by {actor.name}.", job.submitted_at, actor)
            wake(job.cluster_id)
    except IntegrityError:
        if idempotency_key and (first := _first_under_key(job)):
            return first, False
        raise
    return job, True


def fingerprint_for(values: Any, idempotency_key: str) -> str:
    """Tells a repeat under this key from another body."""
    if len(idempotency_key) > LONGEST_KEY or not idempotency_key.isprintable():
        raise Invalid({"Idempotency-Key": f"A key is at most {LONGEST_KEY} printable characters."})
    return idempotency_key and hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()


def check_queue_room(team: Tenant, jobs: int = 1) -> None:
    most = settings.FAIRWAY_MAX_WAITING_JOBS
    if team.jobs.filter(state=Job.State.WAITING).count() + jobs > most:
        raise Conflict(
            "queue_full", f"{team} {'has' if jobs == 1 else 'would pass'} the limit of {most:,} waiting jobs."
        )


def draft_within(values: Any, *, actor: Actor) -> Job:
    """For a job that is written under `job` in a larger document."""
    try:
        return draft_job(values, actor=actor)
    except Invalid as invalid:
        raise Invalid({f"job.{path}".rstrip("."): text for path, text in invalid.problems.items()}) from None


def draft_job(values: Any, *, actor: Actor) -> Job:
    """The unsaved job that these values describe, with its defaults filled in."""
    teams = Tenant.objects.visible_to(actor, Role.MEMBER).present().teams()
    if not teams.exists() and not actor.is_admin:
        raise Forbidden("Only a member of a team can submit jobs.")
    fields = dict(validated(JobSpec(data=values)))
    team = _team(fields.pop("tenant", None), actor)
    pools = _pools(fields.pop("pools", None), team)
    defaults = {
        "tier": default_tier(team),
        "cpu_millis": team.default_cpu_millis,
        "memory_bytes": team.default_memory_bytes,
    }
    job = Job(tenant=team, cluster=pools[0].cluster, pools=[pool.name for pool in pools], **defaults | fields)
    job.owner_id, job.submitted_by = actor.user_id, actor.name
    apply_rules(job)
    narrow_to_slices(job, pools)
    return job


def default_tier(team: Tenant) -> Tier:
    """The usual one, or else the lowest that the team may use."""
    tiers = Tier.objects.filter(name__in=[Tier.DEFAULT] if team.may_use(Tier.DEFAULT) else team.tiers)
    return list(tiers)[-1]


def apply_rules(job: Job) -> None:
    """Those of its cluster, its team and its tier, which may also give it a time limit."""
    team, tier, levels = job.tenant, job.tier, job.cluster.levels
    if job.topology and job.topology["level"] not in levels:
        raise Invalid({"topology.level": f"The levels of {job.cluster} are: {', '.join(levels) or 'none'}."})
    if not team.may_use(tier.name):
        raise Invalid({"tier": f"{team} may use only these tiers: {', '.join(team.tiers)}."})
    if team.min_cpu_millis and job.cpu_millis < team.min_cpu_millis:
        raise Invalid({"cpu": f"A pod of {team} needs at least {format_cpu(team.min_cpu_millis)} CPU."})
    if team.min_memory_bytes and job.memory_bytes < team.min_memory_bytes:
        raise Invalid({"memory": f"A pod of {team} needs at least {format_bytes(team.min_memory_bytes)}."})
    if tier.max_run_s:
        job.time_limit_s = job.time_limit_s or tier.max_run_s
        if job.time_limit_s > tier.max_run_s:
            raise Invalid({"time_limit": f"Tier {tier} allows {format_duration(tier.max_run_s)} at most."})


def held_pools(team: Tenant) -> list[Pool]:
    """Those in which it has a quota or a grant, the largest guarantee first."""
    held = [quota.pool for quota in team.quotas.select_related("pool__cluster").order_by("-guaranteed", "pool")]
    held += [grant.pool for grant in team.grants.unexpired(timezone.now()).order_by("pk")]
    return list(dict.fromkeys(held))


def check_feasible(job: Job, now: datetime) -> None:
    if not job.cluster.is_managed:
        text = f"Fairway only observes {job.cluster}, so it starts no jobs there. An admin can change that."
        raise NeverFits("cluster_not_managed", text, field="pool")
    if cause := why_it_never_fits(job, load_largest(job.cluster, now)):
        raise NeverFits(cause.code, cause.text, field=cause.field)


def _team(name: str | None, actor: Actor) -> Tenant:
    if name is None:
        teams = list(Tenant.objects.visible_to(actor, Role.MEMBER).present().teams()[:11])
        if len(teams) != 1:
            choices = ", ".join(team.name for team in teams[:10]) + (", …" if len(teams) > 10 else "")
            raise Invalid({"tenant": f"Name the team to submit for: {choices}." if teams else "Create a team first."})
        return teams[0]
    team = Tenant.objects.visible_to(actor).present().filter(name=name).first()
    if team is None:
        raise NotFound(f"You are in no team named {name!r}.", field="tenant")
    actor.require(Role.MEMBER, team.pk)
    if not team.is_team:
        raise Invalid({"tenant": f"{team} is a department; jobs belong to its teams."})
    return team


def _pools(names: list[str] | None, team: Tenant) -> list[Pool]:
    if not names:
        held = sorted(held_pools(team), key=lambda pool: not pool.cluster.is_managed)
        if not held:
            raise NeverFits("no_quota", f"{team} has no quota in any pool. A lead can ask for some.", field="pool")
        return [pool for pool in held if pool.cluster_id == held[0].cluster_id]
    known = Pool.objects.select_related("cluster").in_bulk(field_name="name")
    if unknown := [name for name in names if name not in known]:
        raise Invalid({"pool": f"There is no pool named {unknown[0]!r}. The pools are: {', '.join(known) or 'none'}."})
    if len({known[name].cluster_id for name in names}) > 1:
        raise Invalid({"pool": "A job's pools must be in one cluster."})
    return [known[name] for name in names]


def _first_under_key(job: Job) -> Job | None:
    first = job.tenant.jobs.filter(idempotency_key=job.idempotency_key).first()
    if first and first.fingerprint != job.fingerprint:
        raise Conflict("idempotency_key_reused", f"This key made {first}, from another body.", field="Idempotency-Key")
    return first
