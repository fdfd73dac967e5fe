"""The task that keeps submitting the demo's jobs.

It looks only at unfinished jobs, so a long stop leaves no backlog.
"""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from random import Random

from celery import shared_task
from django.utils import timezone

from portal.demo.job_specs import job_values, simulated_submitter
from portal.demo.scenario import CLUSTER, MAX_DEMAND, TEAMS
from scheduling.actions.jobs.submit import submit_job
from scheduling.models import Job
from scheduling.simulator.generate import DAY, Submission, activity, long_run, quick_job, sweep
from tenants.errors import Refusal
from tenants.models import Tenant

BEAT_S = 20
QUICK_RUNTIME_S = (30, 150)  # short enough for a visitor to see one through
MAX_WAITING = 5  # a team with this many jobs waiting submits no more

logger = logging.getLogger(__name__)


@shared_task
def arrive() -> None:
    submit_arrivals(Random())


BEAT_SCHEDULE = {"demo-arrivals": {"task": arrive.name, "schedule": BEAT_S, "options": {"expires": BEAT_S}}}


def submit_arrivals(chance: Random) -> None:
    teams = Tenant.objects.in_bulk(field_name="name")
    for pool, job in _arrivals(timezone.now().timestamp(), chance):
        try:
            submit_job(job_values(job, pool), actor=simulated_submitter(teams[job.team]))
        except Refusal as refusal:  # a visitor may have changed any quota or tier
            logger.info("The demo could not submit for %s: %s", job.team, refusal)


def _arrivals(time_s: float, chance: Random) -> Iterator[tuple[str, Submission]]:
    """Yields new jobs with their pools: a quick one, a long one if a team and its pool have room, and sometimes a
    sweep.
    """
    demand: Counter[tuple[str, str]] = Counter()
    waiting: Counter[str] = Counter()
    for job in Job.objects.active().filter(cluster__name=CLUSTER).select_related("tenant"):
        demand[job.pools[0], job.tenant.name] += job.total_gpus
        waiting[job.tenant.name] += job.state == Job.State.WAITING
    eligible = [(pool, team) for pool, teams in TEAMS.items() for team in teams if waiting[team.name] < MAX_WAITING]
    if not eligible:
        return

    [(pool, team)] = chance.choices(eligible, [team.quick_per_day for _, team in eligible])
    yield pool, replace(quick_job(team, time_s, chance), duration_s=chance.randint(*QUICK_RUNTIME_S))

    if below_demand := [
        (pool, team) for pool, team in eligible if demand[pool, team.name] < team.target_gpus_at(time_s)
    ]:
        pool, team = chance.choice(below_demand)
        run = long_run(team, time_s, chance)
        if run.total_gpus + sum(gpus for key, gpus in demand.items() if key[0] == pool) <= MAX_DEMAND[pool]:
            yield pool, run

    for pool, team in eligible:
        if not waiting[team.name] and chance.random() < team.sweeps_per_day * activity(time_s) * BEAT_S / DAY:
            yield from ((pool, trial) for trial in sweep(team, time_s, chance))
