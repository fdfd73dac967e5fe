"""The commands that change a cluster's mode: `manage`, `observe` and `release`."""

import time
from typing import TYPE_CHECKING

import click

from portal.cli.admin.cluster_option import cluster_option, select_cluster
from portal.cli.admin.clusters import show_findings
from portal.cli.local import opened_portal
from scheduling.clusters.findings import PROBLEM, join_names, make_printable
from tenants.errors import Conflict

if TYPE_CHECKING:
    from tenants.models import Cluster

POLL_S = 0.5
WORKERS_ABSENT_AFTER_S = 3
QUEUEING_ADVICE = {
    "kueue": "A job that names no queue now goes to its namespace's ClusterQueue:",
    "volcano": "A job must now name Volcano as its scheduler, and its team's Queue:",
}


@click.command()
@cluster_option
@click.option("--force", is_flag=True, help="Even if the doctor finds a problem.")
def manage(name: str | None, force: bool) -> None:
    """Let Fairway write to a cluster, and start jobs there."""
    with opened_portal():
        from scheduling.actions.fleet.clusters import manage_cluster
        from scheduling.control.fleet.inspection import Inspection
        from tenants.actor import COMMAND_LINE

        cluster = select_cluster(name)
        findings = [] if cluster.is_simulated else Inspection(cluster).findings()
        show_findings((finding for finding in findings if finding.level == PROBLEM), err=True)
        try:
            manage_cluster(cluster, findings, actor=COMMAND_LINE, force=force)
        except Conflict as refusal:
            raise click.ClickException(f"{refusal.detail} Nothing was changed. --force overrides this.") from None
    click.echo(f"Fairway manages {cluster}. The next cycle writes what `fairway admin diff` shows.")


@click.command()
@cluster_option
def observe(name: str | None) -> None:
    """Stop writing to a cluster, and only watch it."""
    with opened_portal():
        from scheduling.actions.fleet.clusters import observe_cluster
        from scheduling.models import ClusterStatus
        from tenants.actor import COMMAND_LINE

        cluster = select_cluster(name)
        observe_cluster(cluster, actor=COMMAND_LINE)
        click.echo(f"Fairway only observes {cluster}. Running jobs carry on, and it starts and stops none.")
        if ClusterStatus.objects.filter(cluster=cluster).exclude(tenancy_digest="").exists():
            click.echo("Its policies stay, so new GPU jobs wait or are refused until you manage or release it.")


@click.command()
@cluster_option
@click.option("--timeout", type=click.IntRange(0), default=600, show_default=True, metavar="SECONDS")
def release(name: str | None, timeout: int) -> None:
    """Hand a cluster back to its own queueing, and stop no job.

    It waits for the starts and stops under way. If no worker is running cycles, it runs them itself.
    """
    with opened_portal():
        from scheduling.actions.fleet.clusters import release_cluster
        from scheduling.models import Job
        from tenants.actor import COMMAND_LINE

        cluster = select_cluster(name)
        release_cluster(cluster, actor=COMMAND_LINE)
        _await_hand_back(cluster, time.monotonic() + timeout)
        running, waiting = (
            cluster.jobs.filter(state=state).count() for state in (Job.State.RUNNING, Job.State.WAITING)
        )
        click.echo(f"{cluster} is handed back. No job was stopped, and {running:,} of Fairway's run on.")
        if waiting:
            click.echo(f"Jobs that wait in the portal ({waiting:,}) start only if it is managed again.")
        if not cluster.is_simulated:
            _print_remaining_objects(cluster)


def _await_hand_back(cluster: "Cluster", deadline: float) -> None:
    """Waits until a released cluster is handed back, and runs its control cycles if no worker does."""
    from django.utils import timezone

    from scheduling.control.cycle import run_cycle
    from scheduling.models import ClusterStatus, Job

    statuses = ClusterStatus.objects.filter(cluster=cluster)
    while True:
        status = statuses.first() or ClusterStatus()
        if not status.cycled_at or (timezone.now() - status.cycled_at).total_seconds() > WORKERS_ABSENT_AFTER_S:
            run_cycle(cluster.pk)
            status = statuses.get()
        if status.handed_back_at:
            return
        cluster.refresh_from_db()
        if cluster.mode != cluster.Mode.RELEASED:
            raise click.ClickException(f"Somebody changed the mode of {cluster} to {cluster.mode} meanwhile.")
        if time.monotonic() >= deadline:
            busy = join_names(map(str, cluster.jobs.filter(state__in=(Job.State.STARTING, Job.State.STOPPING))))
            cause = status.error or (f"Still starting or stopping: {busy}." if busy else "No cycle has finished.")
            raise click.ClickException(
                f"{cluster} is not handed back yet. {make_printable(cause)}\n"
                "It stays released, so the workers carry on with it. Run this again to wait longer."
            )
        time.sleep(POLL_S)


def _print_remaining_objects(cluster: "Cluster") -> None:
    from scheduling.clusters.base import ClusterUnavailable
    from scheduling.control.fleet.inspection import Inspection

    try:
        remains = Inspection(cluster).remains()
    except ClusterUnavailable as error:
        click.echo(f"Its namespaces, queues and quotas stay, but cannot be listed from here. {error}")
        return
    kinds = ", ".join(f"{kind} ({count:,})" for kind, count in sorted(remains.objects.items()))
    click.echo(f"These stay in the cluster: {kinds}." if kinds else "Nothing of Fairway's is in the cluster.")
    if remains.queues and cluster.queueing in QUEUEING_ADVICE:
        click.echo(QUEUEING_ADVICE[cluster.queueing])
        for namespace, queue in remains.queues.items():
            click.echo(f"  {namespace}: {queue or 'none'}")
    elif remains.queues:
        click.echo("There is no queue: jobs now go straight to kube-scheduler, within each namespace's ResourceQuota.")
