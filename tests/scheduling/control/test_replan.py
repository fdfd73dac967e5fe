"""What a cycle does when the verifier refuses a decision."""

from scheduling.actions.jobs.cancel import cancel_job
from scheduling.control import cycle
from scheduling.engine.verify import checks
from scheduling.engine.verify.inputs import require
from scheduling.queries.fleet.cluster_health import list_cluster_health
from tenants.actor import COMMAND_LINE


def test_a_job_that_the_verifier_refuses_is_reported_and_holds_up_no_other_team(
    make_scenario, monkeypatch, visit, verifier_refusals
):
    scenario = make_scenario(nodes=2, a=(16, 16), b=(0, 8))
    monkeypatch.setattr(checks, "check_placement", lambda _, run, __: require(run.job.tenant != "a", run.job.id, "no"))
    for name in ("A1", "A2", "A3", "A4", "A5", "A6"):
        scenario.submit(name, "1x8")
    scenario.clock.advance(minutes=5)
    scenario.submit("B1", "1x8")

    [health], refused = list_cluster_health(scenario.clock.now), scenario.job("A1")
    assert (refused.state, scenario.job("B1").state) == ("waiting", "running")
    assert (health.state, health.cycled_at) == ("healthy", scenario.clock.now)
    assert f"decision: job {refused.pk} no." in visit("admin").open("/").part(f"refused-{refused.pk}")
    assert verifier_refusals.pop().endswith(f"job {refused.pk} no.")

    for name in ("A1", "A2", "A3", "A4", "A5", "A6"):
        cancel_job(scenario.job(name), actor=COMMAND_LINE)
    scenario.settle()
    assert "refused-" not in visit("admin").open("/").html


def test_a_plan_that_has_only_gone_stale_is_not_reported_as_a_bug(make_scenario, monkeypatch):
    scenario, plan = make_scenario(nodes=1, a=(8, 8)), cycle.plan

    def plan_and_cancel(snapshot, now):
        decided = plan(snapshot, now)
        cancel_job(scenario.job("A1"), actor=COMMAND_LINE)
        return decided

    monkeypatch.setattr(cycle, "plan", plan_and_cancel)
    scenario.submit("A1", "1x8")

    assert (scenario.attempts("A1"), list_cluster_health(scenario.clock.now)[0].error) == ([], "")
