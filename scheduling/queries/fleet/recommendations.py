"""Runs the MIG layout recommender on a pool's present nodes and demand. Nothing is stored."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import inf

from django.db.models import Max, Q

from scheduling.engine.state.snapshot import Snapshot
from scheduling.models import Attempt, Job, LayoutStep, Node
from scheduling.models.attempt import WORKERS
from scheduling.models.job import PLANNED_LARGE_FIELDS
from scheduling.pods.ranks import roles_at
from scheduling.queries.fleet.layouts import Drawing, draw_layout
from scheduling.recommender.demand import RECENT_S, WHOLE_GPU, PastAttempt
from scheduling.recommender.recommend import RecommenderInput, recommend
from scheduling.recommender.scoring import Mix
from scheduling.snapshot.flavor_pools import flavor_name
from scheduling.snapshot.flavors import list_fitting_profiles
from scheduling.snapshot.load import load_snapshot
from scheduling.snapshot.roles import get_demand, get_role_planner
from tenants.hardware.accelerators import get_card
from tenants.hardware.mig_layouts import Layout
from tenants.models import Cluster, Pool

MAX_NAMED = 5


@dataclass(frozen=True)
class LayoutRecommendation:
    """A better MIG layout for one node, with the jobs that must leave it and those that it would start."""

    pool: Pool
    node: Node
    layout: Layout
    in_the_way: list[int]  # job ids, as in `starts`
    starts: list[int]

    @property
    def drawings(self) -> list[Drawing]:
        return draw_layout(self.node.model, self.layout)

    @property
    def first_to_start(self) -> list[Job]:
        return list(Job.objects.filter(pk__in=self.starts[:MAX_NAMED]).order_by("pk"))

    @property
    def more_to_start(self) -> int:
        return len(self.starts[MAX_NAMED:])

    @property
    def reason(self) -> str:
        """Returns the reason to record if this layout change is requested."""
        count = len(self.starts)
        return f"Recommended for {count} waiting job{'s' * (count != 1)}." if count else "Recommended by recent demand."


def recommend_layouts(
    pools: Iterable[Pool], now: datetime, *, only_idle: bool = False
) -> Iterator[LayoutRecommendation]:
    """Yields the recommendations for these pools. They name every team's jobs, so only admins may see them.

    No snapshot is loaded for a pool that has neither slices nor demand for any.
    """
    snapshots: dict[Cluster, Snapshot] = {}
    for pool in pools:
        cluster = pool.cluster
        if not (get_card(pool.model) and cluster.is_managed and not cluster.dra and _has_slices_or_demand(pool, now)):
            continue
        if cluster not in snapshots:
            snapshots[cluster] = load_snapshot(cluster, now)
        situation = _load_recommender_input(pool, snapshots[cluster], now)
        for found in recommend(snapshots[cluster], pool.name, situation, now.timestamp(), only_idle=only_idle):
            if node := cluster.nodes.filter(name=found.node).first():
                yield LayoutRecommendation(
                    pool, node, Layout.of(found.cards), sorted(found.in_the_way), list(found.starts)
                )


def list_all_recommendations(now: datetime) -> list[LayoutRecommendation]:
    return list(recommend_layouts(Pool.objects.select_related("cluster"), now))


def _has_slices_or_demand(pool: Pool, now: datetime) -> bool:
    asking = pool.cluster.jobs.active().exclude(mig="", gpu_memory_bytes=None)
    return (
        pool.cluster.nodes.filter(split_cards__gt=0).in_pool(pool).exists()
        or any(pool.name in names for names in asking.order_by().values_list("pools", flat=True).iterator())
        or Attempt.objects.filter(pool=pool, ended_at__gt=_demand_window_start(now))
        .exclude(job__gpu_memory_bytes=None)
        .exists()
    )


def _demand_window_start(now: datetime) -> datetime:
    return now - timedelta(seconds=RECENT_S)


def _load_recommender_input(pool: Pool, snapshot: Snapshot, now: datetime) -> RecommenderInput:
    attempts = Attempt.objects.filter(Q(ended_at=None) | Q(ended_at__gt=_demand_window_start(now)), pool=pool)
    by_memory = pool.cluster.jobs.filter(Q(state=Job.State.WAITING, throttled=False) | Q(pk__in=attempts.values("job")))
    by_memory = by_memory.including(*PLANNED_LARGE_FIELDS).exclude(gpu_memory_bytes=None).select_related("tenant")
    card = get_card(pool.model)
    profiles = {
        job.pk: [*(profile.name for profile in list_fitting_profiles(job, card)), WHOLE_GPU] for job in by_memory
    }
    planner = get_role_planner(pool.cluster) if profiles else None
    roles_by_flavor = {
        job.pk: planner.roles(get_demand(job), flavors, planner.team_sizing(job.tenant, snapshot))
        for job in by_memory
        if planner
        and job.pk in snapshot.waiting
        and (flavors := tuple(flavor_name(pool.name, each) for each in profiles[job.pk]))
    }
    uses = [
        PastAttempt(
            profiles.get(job, [device])[0], workers, each, start.timestamp(), end.timestamp() if end else inf, exclusive
        )
        for job, device, roles, count, gpus, start, end, exclusive in attempts.values_list(
            "job", "device", "job__role_counts", WORKERS, "job__gpus", "started_at", "ended_at", "job__exclusive"
        )
        for workers, each in [(role["workers"], role["gpus"]) for role in roles_at(roles, count)] or [(count, gpus)]
        if each
    ]
    hosts = snapshot.pool_states[pool.name].hosts
    steps = LayoutStep.objects.filter(change__cluster=pool.cluster)
    changing = [step for step in steps.open().select_related("change") if step.node in hosts]
    # Neither time slices nor a failed change supply any profile that could be recommended.
    under_way: dict[str, list[Mix]] = {
        step.node: [] if step.change.layout.replicas or step.state == step.State.FAILED else step.change.target["cards"]
        for step in changing
    }
    ended = (
        steps.filter(ended_at__gt=_demand_window_start(now)).order_by().values_list("node").annotate(Max("ended_at"))
    )
    return RecommenderInput(
        profiles, uses, under_way, {node: moment.timestamp() for node, moment in ended}, roles_by_flavor
    )
