"""The commands that inspect a real cluster: `doctor`, `diff` and `import`. Like a worker, they need its credentials."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from textwrap import indent

import click

from portal.cli.admin.changes import describe_change
from portal.cli.admin.cluster_option import cluster_option, select_cluster
from portal.cli.local import opened_portal
from scheduling.clusters.findings import OK, PROBLEM, WARNING, Finding, format_count, make_printable

COLOURS = {PROBLEM: "red", WARNING: "yellow", OK: "green"}
MARGIN = " " * 9


@contextmanager
def reporting_unreachable() -> Iterator[None]:
    """Ends the command with advice if the cluster cannot be reached inside the block."""
    from scheduling.clusters.base import ClusterUnavailable

    try:
        yield
    except ClusterUnavailable as error:
        raise click.ClickException(f"{error} `fairway admin doctor` says how to mend it.") from None


@click.command()
@click.option("--cluster", "name", metavar="NAME", help="[default: every real cluster]")
@click.option("--json", "as_json", is_flag=True, help="Print each cluster's findings as JSON.")
def doctor(name: str | None, as_json: bool) -> None:
    """Check that a cluster can be managed, and say how to mend it.

    The exit status is 1 if there is a problem.
    """
    results = {}
    with opened_portal():
        from scheduling.control.fleet.inspection import Inspection
        from tenants.models import Cluster

        clusters = [select_cluster(name)] if name else Cluster.objects.exclude(backend=Cluster.Backend.SIMULATED)
        if not clusters:
            raise click.ClickException("There is no Kubernetes cluster to check.")
        for cluster in clusters:
            findings = results[cluster.name] = Inspection(cluster).findings()
            if not as_json:
                levels = Counter(finding.level for finding in findings)
                click.echo(
                    f"{cluster}: {format_count(levels[PROBLEM], 'problem')}, {format_count(levels[WARNING], 'warning')}"
                )
                show_findings(findings)
    if as_json:
        click.echo(json.dumps({key: list(map(asdict, found)) for key, found in results.items()}, indent=2))
    if any(finding.level == PROBLEM for findings in results.values() for finding in findings):
        raise click.exceptions.Exit(1)


def show_findings(findings: Iterable[Finding], *, err: bool = False) -> None:
    for finding in findings:
        level = click.style(finding.level.ljust(len(MARGIN)), fg=COLOURS[finding.level])
        lines = [f"{finding.code}: {finding.found}", finding.mend, indent(finding.snippet, "  ")]
        click.echo(level + indent("\n".join(filter(None, lines)), MARGIN).lstrip(), err=err)


@click.command()
@cluster_option
def diff(name: str | None) -> None:
    """Print all that managing a cluster would write, and write nothing."""
    with opened_portal(), reporting_unreachable():
        from scheduling.control.fleet.inspection import Inspection

        changes = Inspection(select_cluster(name)).changes()
    for change in changes:
        title = f"{change.action} {change.kind} {'/'.join(filter(None, (change.namespace, change.name)))}"
        click.secho(make_printable(title), bold=True)
        click.echo(make_printable("\n".join(filter(None, (change.problem, change.diff)))) + "\n")
    counts = Counter(change.action for change in changes)
    totals = ", ".join(f"{count:,} {'to ' * (action != 'blocked')}{action}" for action, count in counts.items())
    click.echo(f"{totals or 'Nothing to write'}.")


@click.command("import")
@cluster_option
@click.option("--dry-run", is_flag=True, help="Print it as a platform file, and change nothing.")
def import_(name: str | None, dry_run: bool) -> None:
    """Add a cluster's GPU models, topology and queues to the portal.

    Nothing in the portal is overwritten, and nothing is written to the cluster.
    """
    with opened_portal(), reporting_unreachable():
        from scheduling.actions.fleet.clusters import build_import_proposal, import_survey
        from scheduling.control.fleet.inspection import Inspection
        from tenants.actor import COMMAND_LINE
        from tenants.formats.documents import write_document

        cluster = select_cluster(name)
        survey = Inspection(cluster).survey()
        if dry_run:
            proposal = build_import_proposal(cluster, survey)
            for note in proposal.notes:
                click.echo(indent(make_printable(note), "# "))
            click.echo(write_document(proposal.document), nl=False)
            return
        changes, notes = import_survey(cluster, survey, actor=COMMAND_LINE)
    for line in (
        *(describe_change(vars(each)) for each in changes),
        *(f"Note: {make_printable(note)}" for note in notes),
    ):
        click.echo(line)
    click.echo(f"{format_count(len(changes), 'change')} made." if changes else "Nothing new to import.")
