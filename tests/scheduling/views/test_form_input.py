"""No form drops what was typed, or guesses its unit. The forms come from the roles' matrix, which has every route."""

import re

import pytest
from rest_framework.serializers import DateTimeField

from scheduling.models import Job, JobTemplate
from tenants.actions.platform_file import apply_platform
from tenants.actor import COMMAND_LINE
from tenants.forms.base import SpecForm
from tenants.specs.base import Bytes, Duration
from tests.support.bad_input.injection import matrix_rows
from tests.support.pages.forms import every_form, form_at
from tests.support.pages.reading import Page
from tests.support.routes import create_route_objects

# A browser sends these as empty while they are half filled, and cuts pasted text at a maxlength.
LOSSY_INPUT = r'<(?:input|textarea)[^>]* (?:type="(?:date|datetime-local|time|month|week|number)"|maxlength=)[^>]*>'
MISTAKES = {
    Duration: {"12": "Give a unit, such as 12 min, 12 h or 12 days."},
    Bytes: {"64": "Did you mean 64Gi?"},
    DateTimeField: dict.fromkeys(("2099-01-0", "2099-01-01T14", "2099-01-01 14:3", "14:30"), "Write a date like"),
}


@pytest.fixture
def ids(world, client):
    ids = create_route_objects(world)
    client.force_login(world.user("admin"))
    return ids


def test_no_page_has_an_input_that_a_browser_empties_or_cuts(ids, client):
    pages = {path for method, path, _ in matrix_rows(ids) if method == "GET" and not path.startswith("/api/")}
    for page in (*pages, "/usage/?start=2020-01-01", "/waits/?end=2020-01-01"):
        if not (response := client.get(page)).streaming and page != "/accounts/login/":
            assert re.findall(LOSSY_INPUT, response.text) == [], page


def test_each_form_refuses_a_bare_duration_a_tiny_size_and_part_of_a_time(ids, client, monkeypatch):
    built, build, tried = [], SpecForm.__init__, set()
    monkeypatch.setattr(
        SpecForm, "__init__", lambda form, *args, **more: built.append(form) or build(form, *args, **more)
    )
    for form, sound in every_form(client, ids):
        built.clear()
        client.get(form.action)
        for name, field in {name: field for each in built for name, field in each.spec_fields.items()}.items():
            mistakes = next((each for kind, each in MISTAKES.items() if isinstance(field, kind)), {})
            for typed, problem in mistakes.items():
                page = Page(form.send(client, (sound or {}) | {name: typed}))
                assert (problem in page.problem(name), page.fields[name]) == (True, [typed]), (form.action, name)
                tried.add(name)

    assert tried >= {"time_limit", "idle_timeout", "expires_in", "length", "starts_at", "ends_at", "memory_limit"}


@pytest.mark.parametrize(("page", "name"), [("/usage/", "start"), ("/waits/jobs/", "end"), ("/audit/", "from")])
def test_part_of_a_time_in_a_filter_is_kept_beside_its_error(world, visit, page, name):
    shown = visit("lead").open(f"{page}?{name}=2020-01-01T1")

    assert ("Write a date like" in shown.problem(name), shown.fields[name]) == (True, ["2020-01-01T1"])


def test_a_template_opens_with_units_and_with_a_tier_that_is_gone(world, client):
    spec = {"name": "old", "image": "train:1", "gpus": 1, "time_limit": 3600, "tier": "gone"}
    template = JobTemplate.objects.create(tenant=world.tenant("vision"), name="old", spec=spec, shared=True)
    client.force_login(world.user("member"))
    form = form_at(client, f"/jobs/new/?template={template.pk}")

    assert "gone" in Page(form.send(client)).problem("tier")
    form.send(client, {"tier": "", "queue_timeout": "1 week"})
    assert Job.objects.values_list("time_limit_s", "queue_timeout_s").get() == (3600, 7 * 86_400)


def test_the_job_form_lists_the_mig_profiles_that_the_team_may_use(world, visit):
    groups = [{"model": "H100-80GB", "nodes": 4}, {"model": "H100-80GB", "nodes": 1, "mig": "7 x 1g.10gb"}]
    tenants = [{"name": "vision", "mig_profiles": ["3g.40gb", "1g.10gb"]}]
    apply_platform({"clusters": [{"name": "lab", "fleet": groups}], "tenants": tenants}, actor=COMMAND_LINE)
    world.cycle()

    listed = visit("member").open("/jobs/new/").part("id_mig")
    assert listed == "None 1g.10gb (on offer in h100) 3g.40gb (waits for a new layout)"


def test_a_sweeps_line_cannot_set_a_variable_twice(world, visit):
    page = visit("member").fill("/sweeps/new/", {"name": "lr", "image": "train:1", "variants": "LR=1 LR=2"})

    assert "Line 1 sets LR twice" in page.problem("variants")
