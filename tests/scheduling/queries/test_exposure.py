"""The jobs that are shown as exposed to reclaim."""

import pytest

from scheduling.queries.quotas.exposure import ExposureFinder
from scheduling.queries.quotas.previews import preview_change
from tenants.actions.platform_file import apply_platform
from tenants.actor import COMMAND_LINE
from tenants.models import AuditEntry
from tests.support.api_client import Api
from tests.support.scenario import SAVES


def test_the_job_marked_likely_is_the_one_that_the_engine_preempts(make_scenario, visit):
    scenario = make_scenario(nodes=3, a=(16, 24), b=(8, 24))
    scenario.submit("A1", "1x8", "critical")
    scenario.submit("A2", "1x8")
    assert ExposureFinder(COMMAND_LINE, scenario.clock.now).today == []
    scenario.submit("A3", "1x8", **SAVES)
    scenario.skip_to(60)

    exposed = ExposureFinder(COMMAND_LINE, scenario.clock.now).today
    assert [(one.job.name, one.likely, one.unsaved_gpu_hours) for one in exposed] == [
        ("A3", True, 0),
        ("A2", False, pytest.approx(8, abs=0.1)),
    ]
    assert ExposureFinder(scenario.world.actor("b-lead"), scenario.clock.now).today == []
    page = visit("a-member").open("/teams/a/")
    assert "A3 a-member h100 8 Nothing saves on notice Any team likely first" in page.part("exposed")
    assert "a-member h100 24 16 8" in page.part("people")

    scenario.submit("B1", "1x8")
    assert [notice[1:] for notice in scenario.notices()] == [("A3", "reclaim")]


@pytest.fixture
def sheltered(world):
    """`pair` borrows, but only from its own department, which is inside its guarantee."""
    apply_platform({"tenants": [{"name": "ads", "quotas": {"h100": {"guaranteed": 8}}}]}, actor=COMMAND_LINE)
    world.submit(name="pair", workers=2)
    world.submit("neighbour", name="single")
    world.run_for(2)
    return world


def test_changed_guarantees_expose_jobs_across_departments(sheltered):
    def under(**guarantees):
        tenants = [{"name": name, "quotas": {"h100": {"guaranteed": gpus}}} for name, gpus in guarantees.items()]
        preview = preview_change(lambda: apply_platform({"tenants": tenants}, actor=COMMAND_LINE), actor=COMMAND_LINE)
        return {one.job.name: (one.within, one.is_new) for one in preview.exposed}

    today = ExposureFinder(COMMAND_LINE, sheltered.clock.now).today
    assert [(one.job.name, one.within) for one in today] == [("pair", "research")]
    assert under(vision=16, speech=8) == {}
    assert under(vision=7, speech=17) == {"pair": ("research", False)}
    assert under(vision=20, speech=4) == {"single": ("research", True)}
    assert under(speech=8) == {"pair": (None, True)}
    assert under(speech=0, ads=0) == {"single": (None, True)}  # nobody else has a guarantee to reclaim from vision with


def test_a_change_of_department_and_its_revert_preview_their_jobs(sheltered, visit):
    admin, api, url = visit("admin"), Api(sheltered.token("admin")), "/teams/speech/edit/"
    page = admin.open(url)
    assert f'hx-post="{url}preview/"' in page.html
    assert "would change" in admin.press(f"{url}preview/", page.fields).text
    assert "pair vision 16" in admin.press(f"{url}preview/", page.fields | {"parent": ""}).part("exposed")
    assert [job["name"] for job in api.post("tenants/speech/preview/", {"parent": None}).json["exposed"]] == ["pair"]
    assert sheltered.tenant("speech").parent.name == "research"

    api.patch("tenants/speech/", {"parent": None})
    api.patch("tenants/speech/", {"parent": "research"})
    assert "pair vision 16" in admin.press(f"/audit/{AuditEntry.objects.first().pk}/revert/").part("exposed")
