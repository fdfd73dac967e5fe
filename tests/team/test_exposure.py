import pytest

from scheduling.answers.exposure import Exposures, exposed_jobs
from tenants.actions.platform import apply_platform
from tenants.actor import COMMAND_LINE
from tests.control.rig import SAVES


def names(exposures):
    return [exposure.job.name for exposure in exposures]


def test_the_job_that_is_called_likely_is_the_one_that_the_engine_reclaims(make_rig, visit):
    rig = make_rig(nodes=3, a=(16, 24), b=(8, 24))
    rig.submit("A1", "1x8", "critical")
    rig.submit("A2", "1x8")
    assert exposed_jobs(COMMAND_LINE, rig.clock.now) == []
    rig.submit("A3", "1x8", **SAVES)
    rig.skip_to(60)

    exposed = exposed_jobs(COMMAND_LINE, rig.clock.now)
    assert [(one.job.name, one.likely, one.unsaved_gpu_hours) for one in exposed] == [
        ("A3", True, 0),
        ("A2", False, pytest.approx(8, abs=0.1)),
    ]
    assert exposed_jobs(rig.world.actor("b-lead"), rig.clock.now) == []
    page = visit("a-member").open("/teams/a/")
    assert "A3 a-member h100 8 Nothing saves on notice Any team likely first" in page.part("exposed")
    assert "a-member h100 24 16 8" in page.part("people")

    rig.submit("B1", "1x8")
    assert [notice[1:] for notice in rig.notices()] == [("A3", "reclaim")]


def test_changed_guarantees_reach_through_departments(world):
    rival = {"name": "ads", "quotas": {"h100": {"guaranteed": 8}}}
    apply_platform({"tenants": [rival]}, actor=COMMAND_LINE)
    world.submit(name="pair", workers=2)
    world.submit("neighbour", name="single")
    world.run_for(2)
    exposures = Exposures(COMMAND_LINE, world.clock.now)

    def under(**guarantees):
        changed = {(world.tenant(name).pk, world.pool().pk): gpus for name, gpus in guarantees.items()}
        return {one.job.name: (one.within, one.is_new) for one in exposures.under(changed)}

    assert under() == {"pair": ("research", False)}
    assert under(vision=16, speech=8) == {}
    assert under(vision=20, speech=4) == {"single": ("research", True)}
    assert under(speech=8) == under(research=16) == {"pair": (None, True)}
    assert under(speech=0, ads=0) == {"single": (None, True)}  # nobody else has a guarantee to reclaim from vision with
    assert names(exposures.today) == ["pair"]
