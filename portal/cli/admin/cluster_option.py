"""The `--cluster` option, and the rule for which cluster is meant without it."""

from typing import TYPE_CHECKING

import click

from tenants.errors import NotFound

if TYPE_CHECKING:
    from tenants.models import Cluster

cluster_option = click.option("--cluster", "name", metavar="NAME", help="Needed if there are several.")


def select_cluster(name: str | None) -> "Cluster":
    """Returns the named cluster, or else the only real one, or else the only one."""
    from tenants.models import Cluster

    clusters = list(Cluster.objects.all())
    real = [cluster for cluster in clusters if not cluster.is_simulated]
    candidates = (real or clusters) if name is None else [cluster for cluster in clusters if cluster.name == name]
    if len(candidates) == 1:
        return candidates[0]
    if not clusters:
        raise NotFound("There is no cluster yet. Declare one with `fairway admin apply`, or on the Fleet page.")
    cause = "Name a cluster with --cluster." if name is None else f"There is no cluster named {name!r}."
    raise NotFound(f"{cause} The clusters are: {', '.join(map(str, clusters))}.")
