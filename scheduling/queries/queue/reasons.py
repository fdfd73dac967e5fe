"""Why jobs are waiting, and what would happen to one that has not been submitted."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import chain
from typing import Any, Literal

from django.utils import timezone

from scheduling.actions.jobs.conflicts import check_object_names, list_replaced_jobs
from scheduling.actions.jobs.drafts import draft_job
from scheduling.actions.jobs.preflight import check_in_cluster
from scheduling.actions.jobs.rules import NeverFits, check_feasible
from scheduling.engine.cycle import plan
from scheduling.engine.decisions import Claim, Start
from scheduling.engine.explain.reasons import Explainer
from scheduling.engine.explain.wording import Reason
from scheduling.engine.state.snapshot import Snapshot
from scheduling.models import FailedSave, Job
from scheduling.models.job import RoleSize
from scheduling.queries.jobs.preemptions import VisibleJob, redact_job
from scheduling.queries.queue.autoscaling import explain_with_autoscaling
from scheduling.queries.queue.outlook import FEW_JOBS, Outlook, add_to_kept, outlook_now, quick_outlook
from scheduling.snapshot.image_backoff import find_backed_off_jobs
from scheduling.snapshot.jobs import to_engine_job
from scheduling.snapshot.load import load_snapshot
from scheduling.snapshot.preflight import UNCHECKED, PreflightResult, load_preflight_results
from tenants.actor import Actor
from tenants.formats.units import rough_duration
from tenants.hardware.accelerators import tidy
from tenants.models import Cluster, Grant

PULLED_WITH = ("state", "tenant", "image", "pull_secrets", "origin")  # what says whether a job waits for its image
FOR_QUOTA = ("limit", "tier_cannot_borrow", "no_quota", "over_limit", "over_guarantee")
NO_ESTIMATE: dict[str, Any] = {"estimated_start": None, "estimate_is_rough": False, "estimate_is_pending": False}


@dataclass(frozen=True)
class Wait:
    code: str
    text: str
    figures: Mapping[str, float]
    position: int  # in its first pool's queue, from 1
    estimated_start: datetime | None
    estimate_is_rough: bool
    estimate_is_pending: bool = False  # it has not been worked out yet; else no estimate means that none is in sight


def explain_waiting(jobs: Iterable[Job], *, estimate: bool = True, in_haste: bool = False) -> dict[int, Wait]:
    """For those of these jobs that are waiting, by id. `in_haste`, it relies on the cluster's kept outlook."""
    by_cluster: dict[int, list[int]] = defaultdict(list)
    throttled = []
    for job in jobs:
        if job.state == Job.State.WAITING and job.throttled:
            throttled.append(job)
        elif job.state == Job.State.WAITING:
            by_cluster[job.cluster_id].append(job.pk)
    now, waits = timezone.now(), _behind_caps(throttled)
    for cluster in Cluster.objects.filter(pk__in=by_cluster) if by_cluster else ():
        snapshot, job_ids = load_snapshot(cluster, now), by_cluster[cluster.pk]
        homes, is_busy = _homes(snapshot, job_ids), len(snapshot.waiting) + len(snapshot.runs) > FEW_JOBS
        if in_haste and is_busy:
            outlook = quick_outlook(cluster, snapshot, homes, now)
        else:
            outlook = outlook_now(snapshot, homes if estimate else (), now)
            if is_busy and estimate:
                add_to_kept(cluster, outlook)
        waits |= explain_in(cluster, snapshot, job_ids, outlook, now)
    return waits


def explain_in(
    cluster: Cluster, snapshot: Snapshot, job_ids: Iterable[int], outlook: Outlook, now: datetime
) -> dict[int, Wait]:
    found = _waits_with_growth(cluster, snapshot, _homes(snapshot, job_ids), outlook, now)
    return {job_id: replace(wait, **other) for job_id, wait, other in _beyond_the_engine(cluster, found, now)}


def _behind_caps(jobs: list[Job]) -> dict[int, Wait]:
    """Their position is in their own sweep's line."""
    wanted, waits = {job.pk for job in jobs}, {}
    places: Counter[int] = Counter()
    lines = Job.objects.throttled().filter(sweep__in={job.sweep_id for job in jobs}).order_by("pk")
    for job_id, sweep_id, cap in lines.values_list("pk", "sweep", "sweep__max_running"):
        ahead = places[sweep_id]
        places[sweep_id] += 1
        if job_id in wanted:
            text = f"Its sweep runs {cap} at a time, and " + (
                f"it is behind {ahead:,} more." if ahead else "it is next."
            )
            waits[job_id] = Wait("sweep_cap", text, {"max_running": cap or 0, "ahead": ahead}, ahead + 1, None, False)
    return waits


def _beyond_the_engine(
    cluster: Cluster, waits: Mapping[int, Wait], now: datetime
) -> Iterator[tuple[int, Wait, dict[str, Any]]]:
    """Each wait, with what must replace the engine's reason where the engine does not know the real one."""
    held = find_backed_off_jobs(cluster, cluster.jobs.in_play().only(*PULLED_WITH), now)
    preflights, backing_off = (
        load_preflight_results(cluster),
        [pk for pk, wait in waits.items() if wait.code == "backing_off"],
    )
    keys = dict(Job.objects.filter(pk__in=backing_off).values_list("pk", "preflight"))
    unforeseen: dict[str, Any] = {"figures": {}, **NO_ESTIMATE}
    for job_id, wait in waits.items():
        if not cluster.is_managed:
            text = f"Fairway only observes {cluster}, so nothing starts there until an admin changes that."
            yield job_id, wait, unforeseen | {"code": "cluster_not_managed", "text": text}
        elif blocked := why_blocked(preflights[keys.get(job_id, "")]):
            yield job_id, wait, unforeseen | {"code": blocked.code, "text": blocked.text}
        elif job_id in held and wait.code == "backing_off":
            yield job_id, wait, unforeseen | {"code": "image_backoff", "text": _image_backoff(held[job_id], now)}
        else:
            yield job_id, wait, {}


def _image_backoff(until: datetime, now: datetime) -> str:
    pause = rough_duration((until - now).total_seconds())
    return f"Nodes have failed to pull its image, so it waits {pause} or until another job has pulled it."


def why_blocked(findings: PreflightResult) -> Reason | None:
    """Returns why a job with these findings cannot start, whatever room there is."""
    if findings is UNCHECKED:
        return Reason("checking", " ".join(findings.missing))
    return Reason("missing", " ".join([*findings.missing, "It holds no GPUs meanwhile."])) if findings.missing else None


def _homes(snapshot: Snapshot, job_ids: Iterable[int]) -> dict[int, str]:
    """The pool in whose queue each is counted. One that has started since it was read is left out."""
    holds, waiting = snapshot.holds, snapshot.waiting
    return {
        pk: holds[pk].pool if pk in holds else waiting[pk].pools[0] for pk in job_ids if pk in holds or pk in waiting
    }


def _waits_with_growth(
    cluster: Cluster, snapshot: Snapshot, homes: Mapping[int, str], outlook: Outlook, now: datetime
) -> dict[int, Wait]:
    waits = _waits(snapshot, homes, outlook, now.timestamp())
    waits |= _with_coming_grants(cluster, snapshot, waits, now)
    reasons = {job_id: Reason(wait.code, wait.text, wait.figures) for job_id, wait in waits.items()}
    for job_id, told in explain_with_autoscaling(cluster, snapshot, reasons, now).items():
        waits[job_id] = replace(waits[job_id], code=told.code, text=told.text, figures=told.figures)
        # The estimate knows nothing of new nodes, so it holds only until they are asked for.
        start, asks_in_s = waits[job_id].estimated_start, told.figures.get("asks_in_seconds")
        if told.code == "scaling_up" or (start and asks_in_s is not None and (start - now).total_seconds() > asks_in_s):
            waits[job_id] = replace(waits[job_id], **NO_ESTIMATE)
    return waits


def _with_coming_grants(
    cluster: Cluster, snapshot: Snapshot, waits: Mapping[int, Wait], now: datetime
) -> dict[int, Wait]:
    """Returns the waits for quota that a later grant bears on. An estimate knows only today's quotas."""
    barred = [snapshot.waiting[pk] for pk, wait in waits.items() if wait.code in FOR_QUOTA]
    coming = Grant.objects.filter(pool__cluster=cluster, tenant__name__in={job.tenant for job in barred})
    grants = list(
        coming.unexpired(now).filter(starts_at__gt=now).select_related("tenant", "pool").order_by("starts_at")
    )
    told = {}
    for job in barred:
        pools, wait = {snapshot.pool_states[pool].quota_pool for pool in job.pools}, waits[job.id]
        if grant := next((each for each in grants if each.tenant.name == job.tenant and each.pool.name in pools), None):
            when = rough_duration((grant.starts_at - now).total_seconds())
            text = f"{wait.text} A grant of more quota in {grant.pool} begins in {when}, which may let it start."
            told[job.id] = replace(wait, text=text)
    return told


def _waits(snapshot: Snapshot, homes: Mapping[int, str], outlook: Outlook, now: float) -> dict[int, Wait]:
    explainer, waits = Explainer(snapshot, now), {}
    for job_id, pool in homes.items():
        hold = snapshot.holds.get(job_id)
        reason = explainer.explain(hold.job if hold else snapshot.waiting[job_id])
        foreseen = outlook.estimates.get(job_id)
        waits[job_id] = Wait(
            reason.code,
            reason.text,
            reason.figures,
            outlook.positions[pool][job_id],
            datetime.fromtimestamp(max(now, foreseen.start), UTC) if foreseen else None,
            estimate_is_rough=bool(foreseen and foreseen.is_rough),
            estimate_is_pending=job_id not in outlook.estimates,
        )
    return waits


@dataclass(frozen=True)
class ForecastStop:
    job: VisibleJob
    reason: str


@dataclass(frozen=True)
class Forecast:
    verdict: Literal["now", "later", "never"]
    code: str
    text: str
    field: str | None = None
    pool: str | None = None
    nodes: tuple[str, ...] = ()
    borrowed: float = 0
    stops: tuple[ForecastStop, ...] = ()
    at_once: bool = False  # nothing has to leave first
    figures: Mapping[str, float] | None = None  # of the reason
    position: int | None = None
    estimated_start: datetime | None = None
    estimate_is_rough: bool = False
    line: int | None = None  # of `field`, if that is in a manifest
    roles: Sequence[RoleSize] = ()
    charged_gpus: float = 0
    notes: Sequence[Mapping[str, Any]] = ()  # what Fairway takes over from a manifest
    replaces: Sequence[Job] = ()  # in its concurrency group


def dry_run(values: Any, *, actor: Actor) -> Forecast:
    """What the next cycle would do if this job were submitted now. Nothing is written."""
    now = timezone.now()
    try:
        draft = draft_job(values, actor=actor)
        check_feasible(draft, now)
        check_object_names([draft], actor)
        findings = check_in_cluster(draft)
    except NeverFits as cause:
        return Forecast("never", cause.code, cause.detail, cause.field, line=cause.lines.get(cause.field or ""))
    forecast = _forecast(draft, findings, now, actor)
    forecast = replace(forecast, replaces=list_replaced_jobs([draft], actor))
    return replace(forecast, roles=draft.role_sizes, charged_gpus=draft.charged_gpus, notes=draft.notes)


def _forecast(draft: Job, findings: PreflightResult, now: datetime, actor: Actor) -> Forecast:
    if blocked := why_blocked(findings):
        return Forecast("later", blocked.code, blocked.text)
    unreliable = FailedSave.objects.filter(tenant=draft.tenant, image=draft.image).exists()
    snapshot = load_snapshot(draft.cluster, now)
    newest = max((*snapshot.waiting, *snapshot.runs, *snapshot.holds), default=0) + 1
    numbered = copy(draft)
    numbered.pk = newest
    pulling = draft.cluster.jobs.in_play().filter(image=draft.image).only(*PULLED_WITH)
    if until := find_backed_off_jobs(draft.cluster, chain([numbered], pulling), now).get(newest):
        return Forecast("later", "image_backoff", _image_backoff(until, now))
    job = replace(to_engine_job(draft, unreliable, snapshot, findings=findings), id=newest)
    snapshot.enqueue(job)
    for decision in plan(snapshot, now.timestamp()).decisions:
        snapshot.apply(decision, now.timestamp())
        if decision.job == job.id and isinstance(decision, Start | Claim):
            charge = job.total_gpus * snapshot.pool_states[decision.pool].pool.cost
            borrowed = tidy(min(charge, snapshot.ledger.account(job, decision.pool).borrowed))
            return _starting(snapshot, decision, borrowed, job.total_gpus > 0, actor)
    outlook = outlook_now(snapshot, {job.id}, now)
    wait = _waits_with_growth(draft.cluster, snapshot, _homes(snapshot, [job.id]), outlook, now)[job.id]
    return Forecast(
        "later",
        wait.code,
        wait.text,
        figures=wait.figures,
        position=wait.position,
        estimated_start=wait.estimated_start,
        estimate_is_rough=wait.estimate_is_rough,
    )


def _starting(snapshot: Snapshot, decision: Start | Claim, borrowed: float, has_gpus: bool, actor: Actor) -> Forecast:
    stops = decision.stops if isinstance(decision, Claim) else ()
    victims = Job.objects.select_related("tenant").in_bulk([stop.job for stop in stops])
    fleet = snapshot.pool_states[decision.pool]
    hosts = filter(None, map(fleet.hosts.get, decision.nodes))  # without the nodes that have no GPUs
    domains = list(dict.fromkeys(host.node.domains[-1] for host in hosts if snapshot.levels))
    text = f"Starts {'now ' * isinstance(decision, Start)}in {fleet.quota_pool}"
    text += f" with {fleet.pool.noun}s" if fleet.pool.part_of else ""
    if domains and all(domains):
        text += f" on {domains[0]}" if len(domains) == 1 else f" across {len(domains)} {snapshot.levels[-1]}s"
    if borrowed:
        text += f", borrowing {borrowed} GPU{'s' * (borrowed != 1)}."
    else:
        text += ", inside the guarantee." if has_gpus else ", with no GPUs."
    if stops:
        text += f" First it stops {len(stops)} job{'s' * (len(stops) != 1)}."
    elif isinstance(decision, Claim):
        text += " First the jobs that are already stopping there must leave."
    return Forecast(
        "now",
        "starts_now",
        text,
        pool=fleet.quota_pool,
        nodes=decision.nodes,
        borrowed=borrowed,
        at_once=isinstance(decision, Start),
        stops=tuple(ForecastStop(redact_job(victims[stop.job], actor), stop.reason.value) for stop in stops),
    )
