"""Makes and stores a cluster's report: the doctor's findings, the changes that managing it would make, and its survey.

Workers make it, since web processes hold no cluster credentials. Each part is cut to a size that a page can show.
"""

import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone

from scheduling.actions.fleet.clusters import RECHECK_REQUESTED, manage_cluster, observe_cluster, release_cluster
from scheduling.clusters.base import ClusterUnavailable, TenancyChange
from scheduling.clusters.findings import Finding, make_printable
from scheduling.clusters.survey import Survey
from scheduling.control.fleet.inspection import Inspection
from scheduling.control.tenants.tenancy import load_desired_tenancy
from scheduling.models import ClusterReport, ClusterStatus
from tenants.actor import Actor
from tenants.errors import Invalid
from tenants.models import Cluster

log = logging.getLogger(__name__)

WHILE_OBSERVED, WHILE_MANAGED = timedelta(minutes=1), timedelta(minutes=10)
AFTER_A_CHANGE = timedelta(seconds=15)  # the least age, or changes from autoscaling would keep a worker busy
TRUSTED_FOR = WHILE_MANAGED + timedelta(minutes=5)  # an older report means that no worker is making them

MAX_FINDINGS, MAX_NOTES, MAX_TENANTS, MAX_CHANGES = 100, 200, 2_000, 10_000
MAX_CLASSES = 50  # of storage, for each team
MAX_TEXT, MAX_LISTING, MAX_ALL_DIFFS = 4_000, 20_000, 4_000_000  # in characters
CUT = "(cut short: the command line prints all of it)"


def compute_digest(cluster: Cluster, now: datetime) -> str:
    """Returns a digest of all the portal's settings that the doctor's findings depend on."""
    connection = (
        cluster.kubeconfig,
        cluster.context,
        cluster.queueing,
        cluster.queueing_namespace,
        cluster.dra,
        cluster.numa_topology,
    )
    inputs = connection, cluster.mode, cluster.model_label, cluster.topology, load_desired_tenancy(cluster, now)
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:32]


def is_current(report: ClusterReport, now: datetime) -> bool:
    """Returns whether the report was made for the cluster's present settings."""
    return report.digest.startswith(compute_digest(report.cluster, now))


def current_findings(cluster: Cluster, report: ClusterReport | None, now: datetime) -> list[Finding] | None:
    """Returns the report's findings, or None if it is missing, too old, or for other settings."""
    if cluster.is_simulated:
        return []
    if report is None or now - report.made_at > TRUSTED_FOR or not is_current(report, now):
        return None
    return [Finding(**finding) for finding in report.findings]


def stored_survey(cluster: Cluster) -> Survey:
    """Returns the survey in the cluster's last report, or an empty one."""
    stored = ClusterReport.objects.filter(cluster=cluster).values_list("survey", flat=True).first() or {}
    return Survey.from_json(stored["found"]) if "found" in stored else Survey()


def change_cluster_mode(cluster: Cluster, mode: str, *, actor: Actor, force: bool) -> None:
    """Changes the cluster's mode, going by its stored report. It is for a process that cannot ask the cluster."""
    match mode:
        case Cluster.Mode.MANAGE:
            report = ClusterReport.objects.filter(cluster=cluster).defer("changes", "survey").first()
            manage_cluster(cluster, current_findings(cluster, report, timezone.now()), actor=actor, force=force)
        case Cluster.Mode.OBSERVE:
            observe_cluster(cluster, actor=actor)
        case Cluster.Mode.RELEASED:
            release_cluster(cluster, actor=actor)
        case _:
            raise Invalid({"mode": f"The modes are {', '.join(Cluster.Mode.values)}."})


def is_due(cluster: Cluster, now: datetime) -> bool:
    """Returns whether the cluster needs a new report: one was asked for, it is old, or its inputs have changed."""
    report = ClusterReport.objects.filter(cluster=cluster).only("made_at", "digest").first()
    if report is None or report.digest == RECHECK_REQUESTED:
        return True
    age = now - report.made_at
    period = WHILE_MANAGED if cluster.is_managed else WHILE_OBSERVED
    return age >= period or (age >= AFTER_A_CHANGE and report.digest != _compute_stored_digest(cluster, now))


def _compute_stored_digest(cluster: Cluster, now: datetime) -> str:
    """Returns a digest of the settings and of the tenancy last applied, since applying it changes the report's diff."""
    status = ClusterStatus.objects.filter(cluster=cluster).defer("consumption").first() or ClusterStatus()
    return f"{compute_digest(cluster, now)}:{status.tenancy_digest[:16]}:{bool(status.error)}"


def make_report(cluster: Cluster) -> None:
    """Inspects the cluster, and stores the result as its report."""
    stored = ClusterReport.objects.filter(cluster=cluster).values_list("digest", flat=True)
    before, digest = stored.first(), _compute_stored_digest(cluster, timezone.now())
    inspection = Inspection(cluster)
    parts: dict[str, Any] = {
        "findings": _findings(inspection.findings()),
        "changes": _or_error(lambda: _changes(inspection.changes())),
        "survey": _or_error(lambda: _survey(inspection.survey())),
    }
    parts["survey"]["storage"] = _or_error(lambda: _storage(inspection.storage_classes()))
    with transaction.atomic():
        if before != RECHECK_REQUESTED and stored.select_for_update().first() == RECHECK_REQUESTED:
            digest = RECHECK_REQUESTED  # somebody asked while this one was under way, perhaps after fixing something
        ClusterReport(cluster=cluster, made_at=timezone.now(), digest=digest, **parts).save()


def _or_error(part: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    try:
        return part()
    except ClusterUnavailable as fault:
        return {"error": _clipped(str(fault), MAX_TEXT)}
    except Exception:
        log.exception("A part of a cluster's report failed.")
        return {"error": "The cluster's answer was not understood. The worker's log has the cause."}


def _findings(findings: Sequence[Finding]) -> list[dict[str, str]]:
    kept = [
        replace(each, found=_clipped(each.found, MAX_TEXT), snippet=_whole_lines(each.snippet))
        for each in findings[:MAX_FINDINGS]
    ]
    if rest := findings[MAX_FINDINGS:]:
        kept.append(Finding("more", rest[0].level, f"There are {len(rest):,} more findings.", CUT))
    return list(map(asdict, kept))


def _changes(changes: Sequence[TenancyChange]) -> dict[str, Any]:
    kept, room = [], MAX_ALL_DIFFS
    for change in changes[:MAX_CHANGES]:
        diff = _whole_lines(change.diff) if room > 0 else f"# {CUT}"
        room -= len(diff)
        kept.append(asdict(replace(change, diff=diff, problem=_clipped(make_printable(change.problem), MAX_TEXT))))
    counts = Counter(change.action for change in changes)
    return {"kept": kept, "counts": counts, "is_cut": room <= 0 or len(changes) > MAX_CHANGES}


def _survey(survey: Survey) -> dict[str, Any]:
    notes = [_clipped(make_printable(note), MAX_TEXT) for note in survey.notes[:MAX_NOTES]]
    is_cut = len(survey.tenants) > MAX_TENANTS or len(survey.notes) > MAX_NOTES
    return {"found": asdict(replace(survey, tenants=survey.tenants[:MAX_TENANTS], notes=notes)), "is_cut": is_cut}


def _storage(classes: Mapping[str, set[str]]) -> dict[str, Any]:
    return {"classes": {namespace: sorted(names)[:MAX_CLASSES] for namespace, names in classes.items()}}


def _clipped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]} {CUT}"


def _whole_lines(text: str) -> str:
    """Cuts a long text at the end of a line, so that nobody pastes half a command."""
    if len(text) <= MAX_LISTING:
        return text
    return text[:MAX_LISTING].rpartition("\n")[0] + f"\n# {CUT}"
