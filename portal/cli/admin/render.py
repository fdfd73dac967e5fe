"""`fairway admin render`, which prints a cluster's manifests without connecting to it."""

import re

import click

from portal.cli.admin.cluster_option import cluster_option, select_cluster
from portal.cli.local import opened_portal

QUEUEINGS = ("native", "kueue", "volcano")
DRA_QUOTAS = ("devices", "memory")
SETTINGS_ADVICE = {
    "kueue": "Merge this into controller_manager_config.yaml in Kueue's ConfigMap, and restart Kueue.",
    "volcano": "This is the whole of volcano-scheduler.conf in the ConfigMap of Volcano's scheduler.",
}


@click.command()
@cluster_option
@click.option("--settings", is_flag=True, help="Print the settings that Kueue or Volcano needs instead.")
@click.option("--rbac", is_flag=True, help="Print an account with Fairway's rights instead, for a remote cluster.")
@click.option("--layouts", is_flag=True, help="With --rbac: add the rights to change MIG and time-slice layouts.")
@click.option("--dra", type=click.Choice(DRA_QUOTAS), help="With --settings or --rbac: for DRA, with quota by this.")
@click.option("--numa-topology", is_flag=True, help="With --rbac: add the right to read NodeResourceTopologies.")
@click.option(
    "--queueing",
    type=click.Choice(QUEUEINGS),
    help="For --settings or --rbac.  [default: the cluster's]",
)
@click.option("--namespace", metavar="NAME", help="For the account of --rbac.  [default: fairway]")
def render(
    name: str | None,
    settings: bool,
    rbac: bool,
    queueing: str | None,
    namespace: str | None,
    layouts: bool = False,
    dra: str | None = None,
    numa_topology: bool = False,
) -> None:
    """Print a cluster's manifests as YAML, without connecting to it."""
    from scheduling.manifests.install.rbac import account_manifests
    from scheduling.manifests.install.settings import BY_QUEUEING, get_required_settings
    from scheduling.manifests.serialization import as_yaml, as_yaml_stream

    if settings and rbac:
        raise click.UsageError("Give either --settings or --rbac.")
    if queueing and (name or not (settings or rbac)):
        raise click.UsageError("--queueing goes with --settings or --rbac, in place of --cluster.")
    if namespace is not None and not (rbac and re.fullmatch("[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", namespace)):
        raise click.UsageError("--namespace goes with --rbac, and takes the name of a Kubernetes namespace.")
    if layouts and not rbac:
        raise click.UsageError("--layouts goes with --rbac.")
    if (numa_topology and not rbac) or (dra and not (settings or rbac)):
        raise click.UsageError("--numa-topology goes with --rbac, and --dra with that or --settings.")
    if (settings or rbac) and not queueing:
        queueing, its_dra, its_numa_topology = _load_cluster_settings(name)
        dra, numa_topology = dra or its_dra, numa_topology or its_numa_topology
    if rbac and queueing:
        features = {"layouts": layouts, "dra": bool(dra), "numa_topology": numa_topology}
        text = as_yaml_stream(account_manifests(queueing, namespace or "fairway", **features))
    elif queueing:
        if queueing not in BY_QUEUEING:
            raise click.ClickException("Native queueing has no settings. Give --queueing kueue or volcano.")
        text = f"# {SETTINGS_ADVICE[queueing]}\n{as_yaml(get_required_settings(queueing, dra or ''))}"
    else:
        text = as_yaml_stream(_build_manifests(name))
    click.echo(text, nl=False)


def _load_cluster_settings(name: str | None) -> tuple[str, str, bool]:
    """Returns the cluster's queueing system, its DRA quota mode and whether it reads NUMA topology."""
    with opened_portal():
        from tenants.models import Cluster

        has_real = Cluster.objects.exclude(backend=Cluster.Backend.SIMULATED).exists()
        cluster = select_cluster(name) if name or has_real else Cluster()
        return str(cluster.queueing), cluster.dra, cluster.numa_topology


def _build_manifests(name: str | None) -> list[object]:
    with opened_portal():
        from django.utils import timezone

        from scheduling.control.tenants.tenancy import load_desired_tenancy
        from scheduling.manifests.desired import ClusterOptions
        from scheduling.manifests.tenancy.cluster import cluster_manifests

        cluster = select_cluster(name)
        labels = tuple(level["label"] for level in cluster.topology)
        dialect = ClusterOptions(cluster.uid.hex, cluster.queueing, cluster.model_label, labels, cluster.dra)
        return list(cluster_manifests(load_desired_tenancy(cluster, timezone.now()), dialect))
