"""Reads, checks and writes a trace's folder of CSV files, and writes a replay's attempts.csv."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any

from scheduling.engine.tuning import MAX_TREE_DEPTH
from scheduling.engine.types import MAX_ROLES, MAX_WORKERS
from scheduling.simulator.csv_files import Table, TraceError, read_table, write_records, write_table
from scheduling.simulator.runner import Replay
from scheduling.simulator.trace import (
    LEVELS,
    Trace,
    TraceGrant,
    TraceJob,
    TraceNode,
    TracePool,
    TraceRole,
    TraceTenant,
    TraceTier,
    TraceWindow,
)

MAX_ROWS = 5_000_000
MAX_GPUS_PER_NODE = 1024
REQUIRED_FILES: dict[str, type] = {"jobs": TraceJob, "tenants": TraceTenant, "nodes": TraceNode}
OPTIONAL_FILES: dict[str, type] = {
    "grants": TraceGrant,
    "maintenance": TraceWindow,
    "tiers": TraceTier,
    "pools": TracePool,
    "roles": TraceRole,
}
Tables = dict[str, Table[Any]]


def read_trace(folder: Path, max_rows: int = MAX_ROWS) -> Trace:
    """Reads and checks the trace in a folder. Raises `TraceError`, which names the file, line and column at fault."""
    present = {path.name.lower(): path for path in sorted(folder.iterdir())}
    tables: Tables = {}
    for name, kind in (REQUIRED_FILES | OPTIONAL_FILES).items():
        if path := present.get(f"{name}.csv"):
            tables[name] = read_table(path, kind, max_rows)
        elif name in REQUIRED_FILES:
            raise TraceError(f"{folder} has no {name}.csv. A trace needs jobs.csv, tenants.csv and nodes.csv.")
        else:
            tables[name] = Table(f"{name}.csv", [], [])
    for name in REQUIRED_FILES:
        if not tables[name].rows:
            raise TraceError(f"{tables[name].name} has no rows.")
    tiers = Trace((), (), (), tiers=tuple(tables["tiers"].rows)).tiers_by_name()
    tables["jobs"].rows = [_in_lower_case(job, tiers) for job in tables["jobs"].rows]
    _check_cluster(tables)
    _check_tenants(tables)
    _check_jobs(tables, tiers)
    _attach_roles(tables["jobs"], tables.pop("roles"))
    _check_sizes(tables["jobs"])
    return Trace(**{name: tuple(table.rows) for name, table in tables.items()})


def write_trace(folder: Path, trace: Trace) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, kind in (REQUIRED_FILES | OPTIONAL_FILES).items():
        rows = [role for job in trace.jobs for role in job.roles] if name == "roles" else getattr(trace, name)
        if rows or name in REQUIRED_FILES:
            write_records(folder / f"{name}.csv", kind, rows)
        else:
            (folder / f"{name}.csv").unlink(missing_ok=True)  # one from an earlier trace would be read with this one


def write_attempts(path: Path, replay: Replay) -> None:
    write_table(
        path,
        ["job", "start_s", "end_s", "nodes", "notice_s", "reason", "for_job"],
        (
            [a.job.job, a.start_s, a.end_s, a.nodes, a.notice_s, a.written_reason, a.for_job and a.for_job.job]
            for a in replay.attempts
        ),
    )


def _in_lower_case(job: TraceJob, tiers: Collection[str]) -> TraceJob:
    """Returns the job with its tier and level in lower case, since spreadsheets capitalise words as they are typed."""
    tier = job.tier.lower() if job.tier.lower() in tiers else job.tier
    level = job.required_level and job.required_level.lower()
    return job if (tier, level) == (job.tier, job.required_level) else replace(job, tier=tier, required_level=level)


def _check_cluster(tables: Tables) -> None:
    nodes = tables["nodes"]
    _check_unique(nodes, "node", lambda row: row.node)
    _check_each(nodes, "node", lambda row: len(row.node.split()) == 1, "a node's name cannot have a space in it.")
    for column in ("block", "rack", "pool"):
        _check_spelling(nodes, column)
    _check_each(
        nodes, "gpus", lambda row: row.gpus <= MAX_GPUS_PER_NODE, f"a node has {MAX_GPUS_PER_NODE} GPUs at most."
    )
    if not any(node.gpus for node in nodes.rows):
        raise TraceError(f"{nodes.name} has no node with GPUs.")
    for name in ("tenants", "grants", "pools"):
        _check_known(tables[name], "pool", {node.pool for node in nodes.rows if node.gpus}, "nodes.csv")
    _check_each(tables["pools"], "rack_slowdown", lambda row: row.rack_slowdown <= 1, "give up to 1, as 0.15 for 15%.")
    _check_each(tables["pools"], "half_life_s", lambda row: row.half_life_s > 0, "it must be more than 0.")
    _check_each(
        tables["pools"],
        "starvation_threshold_s",
        lambda row: row.starvation_threshold_s <= 30 * 86_400,
        "it is 30 days at most.",
    )
    _check_known(tables["maintenance"], "node", {node.node for node in nodes.rows}, "nodes.csv")
    for name in ("maintenance", "grants"):
        _check_each(
            tables[name],
            "end_s",
            lambda row: row.end_s is None or row.end_s > row.start_s,
            "it must be after the start.",
        )
    _check_each(
        tables["tiers"],
        "can_borrow",
        lambda row: row.preemptible or not row.can_borrow,
        "it must be 0, as preemptible is.",
    )


def _check_tenants(tables: Tables) -> None:
    tenants = tables["tenants"]
    _check_unique(tenants, "tenant", lambda row: (row.tenant, row.pool))
    _check_spelling(tenants, "tenant", "parent")
    _check_each(tenants, "weight", lambda row: row.weight > 0, "it must be more than 0.")
    _check_each(
        tenants,
        "limit_gpus",
        lambda row: row.limit_gpus is None or row.limit_gpus >= row.guaranteed_gpus,
        "it is below the guarantee.",
    )
    parents = {row.tenant: row.parent for row in tenants.rows if row.parent}
    _check_each(
        tenants,
        "parent",
        lambda row: row.parent in (None, parents.get(row.tenant)),
        "another row gives another parent.",
    )

    def is_shallow(row: TraceTenant) -> bool:
        above: str | None = row.tenant
        for _ in range(MAX_TREE_DEPTH):
            above = parents.get(above or "")
        return above is None

    _check_each(tenants, "parent", is_shallow, f"the tree must be at most {MAX_TREE_DEPTH} deep, with no circle.")
    quotas = {(row.tenant, row.pool) for row in tenants.rows}
    _check_each(
        tables["grants"],
        "tenant",
        lambda row: (row.tenant, row.pool) in quotas,
        "tenants.csv has no row for it in this pool.",
    )


def _check_jobs(tables: Tables, tiers: Collection[str]) -> None:
    jobs, tenants = tables["jobs"], tables["tenants"].rows
    departments = {row.parent for row in tenants}
    _check_unique(jobs, "job", lambda row: row.job)
    _check_each(jobs, "tenant", lambda row: row.tenant not in departments, "it is a department; jobs belong to teams.")
    _check_known(jobs, "tenant", {row.tenant for row in tenants}, "tenants.csv")
    _check_known(jobs, "tier", tiers, "the tiers")
    _check_known(jobs, "required_level", LEVELS, "the levels")
    _check_known(jobs, "pools", {node.pool for node in tables["nodes"].rows if node.gpus}, "nodes.csv")
    _check_each(
        jobs, "workers", lambda row: 1 <= row.workers <= MAX_WORKERS, f"a job has 1 to {MAX_WORKERS:,} workers."
    )
    _check_each(jobs, "time_limit_s", lambda row: row.time_limit_s != 0, "it must be more than 0, or empty.")


def _attach_roles(jobs: Table[TraceJob], roles: Table[TraceRole]) -> None:
    """Adds to each job its rows of roles.csv, and checks that its own row agrees with them.

    Programs that know nothing of roles read only the job's row.
    """
    _check_known(roles, "job", {job.job for job in jobs.rows} if roles.rows else (), "jobs.csv")
    _check_unique(roles, "role", lambda row: (row.job, row.role))
    _check_each(roles, "workers", lambda row: row.workers >= 1, "a role has at least one worker.")
    by_job = defaultdict(list)
    for index, role in enumerate(roles.rows):
        by_job[role.job].append(role)
        if len(by_job[role.job]) > MAX_ROLES:
            raise roles.fault(index, "role", f"a job has {MAX_ROLES} roles at most.")
    for index, job in enumerate(jobs.rows):
        if own := by_job.get(job.job):
            if job.workers != (workers := sum(role.workers for role in own)):
                raise jobs.fault(index, "workers", f"its roles in {roles.name} have {workers} in all.")
            if job.gpus_per_worker != (most := max(role.gpus_per_worker for role in own)):
                raise jobs.fault(index, "gpus_per_worker", f"its largest worker in {roles.name} has {most}.")
            for column in ("cpus_per_worker", "memory_gib_per_worker"):
                if getattr(job, column):
                    raise jobs.fault(index, column, f"a job with roles gives this for each, in {roles.name}.")
            jobs.rows[index] = replace(job, roles=tuple(own))


def _check_sizes(jobs: Table[TraceJob]) -> None:
    """Checks each elastic job's smallest size, at which its last role must still have a worker."""
    for index, job in enumerate(jobs.rows):
        if job.min_workers in (None, job.workers):
            continue
        last = job.roles[-1] if job.roles else job
        if not (fewest := job.workers - last.workers + 1) <= (job.min_workers or 0) <= job.workers:
            raise jobs.fault(index, "min_workers", f"give {fewest} to {job.workers}, or leave it empty.")
        if not last.gpus_per_worker:
            raise jobs.fault(index, "min_workers", "only workers with GPUs can be elastic.")


def _check_each(table: Table[Any], column: str, holds: Callable[[Any], bool], problem: str) -> None:
    for index, row in enumerate(table.rows):
        if not holds(row):
            raise table.fault(index, column, problem)


def _check_known(table: Table[Any], column: str, known: Collection[str], source: str) -> None:
    for index, row in enumerate(table.rows):
        value = getattr(row, column)
        for name in value if isinstance(value, tuple) else [value]:
            if name is not None and name not in known:
                shown = [repr(each[:40])[1:-1] for each in sorted(known)[:8]]  # with control characters spelt out
                examples = ", ".join(shown) + (", …" if len(known) > 8 else "")
                raise table.fault(index, column, f"{name[:40]!r} is not in {source} ({examples}).")


def _check_spelling(table: Table[Any], *columns: str) -> None:
    """Refuses two spellings of one name, such as "Rack-1" and "rack-1", which would make two racks."""
    first: dict[str, tuple[str, int]] = {}
    for column in columns:
        for index, row in enumerate(table.rows):
            if name := getattr(row, column):
                folded = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
                other, line = first.setdefault(folded, (name, table.lines[index]))
                if other != name:
                    look_alike = unicodedata.normalize("NFC", name) == unicodedata.normalize("NFC", other)
                    this, that = map(ascii if look_alike else repr, (name[:40], other[:40]))
                    raise table.fault(index, column, f"{this} is written {that} on line {line}.")


def _check_unique(table: Table[Any], column: str, key: Callable[[Any], Hashable]) -> None:
    first: dict[Hashable, int] = {}
    for index, row in enumerate(table.rows):
        if first.setdefault(key(row), index) != index:
            raise table.fault(
                index, column, f"{getattr(row, column)[:40]!r} is already on line {table.lines[first[key(row)]]}."
            )
