"""Rows stored before clusters had modes keep their meaning after all later migrations."""

import pytest
from django.utils import timezone

from scheduling.control.reconcile import build_workload
from scheduling.models import Attempt
from tenants.models import Cluster
from tests.support.migrated import BEFORE_CLUSTER_MODES, migrate, row_factory


@pytest.mark.slow
def test_a_cluster_that_was_connected_stays_managed_and_its_job_carries_on(transactional_db):
    try:
        apps = migrate(BEFORE_CLUSTER_MODES)
        make = row_factory(apps)

        cluster = make("tenants.Cluster", name="lab", backend="kubernetes", queueing="kueue")
        pool = make("tenants.Pool", name="h100", cluster=cluster, model="H100")
        team = make("tenants.Tenant", name="vision", namespace="team-vision")
        tier, now = make("tenants.Tier", name="nightly", priority=1), timezone.now()
        shape = {"name": "train", "pools": ["h100"], "image": "train:1", "gpus": 8, "state": "running"}
        job = make("scheduling.Job", tenant=team, cluster=cluster, tier=tier, **shape)
        times = dict.fromkeys(("started_at", "seen_at", "running_at"), now)
        old = make("scheduling.Attempt", job=job, number=1, tenant=team, pool=pool, nodes=["n1"], gpus=8, **times)
    finally:
        migrate()

    attempt = Attempt.objects.get()
    workload = build_workload(attempt)
    assert Cluster.objects.get().is_managed
    assert (attempt.is_launched, attempt.job.kind, attempt.job.origin) == (True, "batch", "portal")
    assert (workload.ref.key, workload.nodes, workload.source) == (f"r{old.pk}", ("n1",), None)
