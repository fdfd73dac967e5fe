"""Jobs are scheduled while another part of the cycle fails."""

import pytest

from scheduling.actions.fleet.layouts import request_layout
from scheduling.actions.jobs.submit import submit_job
from scheduling.models import ClusterStatus, Node
from tenants.actor import COMMAND_LINE
from tenants.hardware.mig_layouts import Layout


@pytest.mark.parametrize(
    "part",
    [
        "LayoutController._verify",
        "LayoutController.advance",
        "ScaleUpController.observe",
        "ScaleUpController.reconcile",
        "reconcile_tenancy",
    ],
)
def test_an_error_in_one_step_is_reported_and_holds_up_no_job(make_scenario, monkeypatch, part):
    scenario = make_scenario(nodes=2, a=(8, 16))
    request_layout([Node.objects.first()], Layout.time_sliced(8, 2), actor=COMMAND_LINE)
    scenario.settle()
    monkeypatch.setattr(f"scheduling.control.cycle.{part}", lambda *_: 1 / 0)
    submit_job(scenario.values("A1", "1x8"), actor=scenario.world.actor("a-member"))
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            scenario.world.cycle()
    assert (scenario.job("A1").state, scenario.runs("A1")) == ("running", [(0, None, [2])])
    assert ClusterStatus.objects.get().error == "The cycle failed. The worker's log has the cause."
