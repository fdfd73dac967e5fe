"""A cycle writes many jobs at once, and so does a person who cancels many. Only PostgreSQL can show a deadlock."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from django.db import connection

from scheduling.actions.jobs.sweeps import cancel_sweep, submit_sweep
from scheduling.actions.jobs.team_queue import cancel_team_jobs
from scheduling.actions.tenants.lifecycle import remove_tenant
from scheduling.control.backends import get_backend
from scheduling.control.lease import Lease
from scheduling.control.observe import record_runs
from scheduling.control.reconcile import pace_launches, reconcile_runs
from scheduling.models import Attempt, Job, Sweep
from tenants.models import Cluster

pytestmark = [pytest.mark.races, pytest.mark.django_db(transaction=True)]

JOB = {"name": "train", "image": "train:1", "gpus": 1, "env": {"SIMULATED_UNSCHEDULABLE": "No room."}}


def cancel_the_sweep(world):
    cancel_sweep(Sweep.objects.get(), actor=world.actor("member"))


def cancel_a_selection(world):
    values = {"jobs": list(Job.objects.values_list("pk", flat=True)), "note": "Over."}
    cancel_team_jobs(world.tenant("vision"), values, actor=world.actor("lead"))


def remove_the_team(world):
    remove_tenant(world.tenant("vision"), actor=world.actor("admin"))


def take_steps(cluster, now, lease):
    record_runs(cluster, get_backend(cluster).observe(), now, lease)


def launch(cluster, now, lease):
    attempts = list(Attempt.objects.all())
    for attempt in attempts:
        attempt.launched_at = None
    pace_launches(cluster, attempts, {}, now, lease)


def explain_delays(cluster, now, lease):
    backend = get_backend(cluster)
    reconcile_runs(cluster, backend, backend.observe(), now, lease)


@pytest.mark.parametrize(
    ("cancel", "cycle_step"),
    [
        (cancel_the_sweep, take_steps),
        (remove_the_team, take_steps),
        (cancel_a_selection, launch),
        (cancel_a_selection, explain_delays),
    ],
)
def test_a_cycle_that_comes_in_the_middle_of_a_cancellation_waits_its_turn(world, cancel, cycle_step):
    submit_sweep({"job": JOB, "grid": {"SEED": ["1", "2", "3"]}}, actor=world.actor("member"))
    world.cycle()
    cluster, under_way = Cluster.objects.get(), []
    lease = Lease.take(cluster.pk)

    def run_cycle_step():
        try:
            cycle_step(cluster, world.clock.now, lease)
        finally:
            connection.close()

    def pause_after_the_first_stop(execute, sql, *rest):
        result = execute(sql, *rest)
        if sql.startswith('UPDATE "scheduling_attempt"') and not under_way:
            under_way.append(thread.submit(run_cycle_step))
            wait(under_way, timeout=0.5)
        return result

    with ThreadPoolExecutor(1) as thread, connection.execute_wrapper(pause_after_the_first_stop):
        cancel(world)
    under_way[0].result()

    assert list(Attempt.objects.values_list("outcome", flat=True)) == [Attempt.Outcome.CANCELLED] * 3
