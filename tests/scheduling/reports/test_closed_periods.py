"""Nothing that is changed today alters the reports of a period that is over."""

import json
from datetime import timedelta
from urllib.parse import urlencode

import pytest
from django.db import transaction
from django.test import Client

from scheduling.actions.jobs.archive import archive_jobs
from scheduling.models import CauseSpan, Job
from scheduling.models.history import SHAPE, shape_key
from scheduling.queries.quotas.burn_down import list_burn_downs
from scheduling.reports.consumption import measure_consumption
from scheduling.reports.fairness.report import build_fairness_report
from scheduling.reports.usage import measure_usage
from scheduling.reports.waits import measure_waits
from tenants.actions.platform_file import apply_platform
from tenants.actions.reverts import NOTHING_TO_UNDO, why_irreversible
from tenants.actor import COMMAND_LINE
from tenants.models import AuditEntry, Pool
from tests.support.routes import BODIES, MATRIX, create_route_objects
from tests.support.usage_records import assert_same, at, flatten_report

BUDGET = {"h100": {"guaranteed": 24, "budget_hours": 1000}}


def change(**sections):
    apply_platform(sections, actor=COMMAND_LINE)


def move(records, hour, parent, tenant="vision"):
    records.clock.now = at(hour)
    change(tenants=[{"name": tenant, "parent": parent}])


@pytest.fixture(params=["rows", "archive"])
def moved(request, records):
    """Vision is in product from hour 4 to 8, and else in research. A job waits to hour 1, and runs on 12 GPUs to 10."""
    change(
        pools=[{"name": "h100", "rate": 2}],
        tenants=[
            {"name": "research", "members": {"dean": "lead"}, "quotas": BUDGET},
            {"name": "product", "kind": "department", "members": {"chief": "lead"}, "quotas": BUDGET},
        ],
    )
    job = records.job(0, finished=10)
    Job.objects.update(name="train", gpus=12)
    records.ran(1, 10, gpus=12, job=job, outcome="preempted", lost_s=3 * 3600)
    waiter = records.job(3, finished=9)
    shape = shape_key(Job.objects.values_list(*SHAPE).get(pk=waiter.pk))
    CauseSpan.objects.create(
        cluster=job.cluster, tenant=job.tenant, shape=shape, cause="quota", since=at(3.5), until=at(9)
    )
    move(records, 4, "product")
    move(records, 8, "research")
    records.clock.now = at(12)
    if request.param == "archive":
        assert archive_jobs(actor=COMMAND_LINE) == 2
    return records


def test_a_job_that_ran_across_a_move_is_split_at_the_move(moved):
    def used(reader="admin", **filters):
        usage = measure_usage(moved.scope(0, 12, reader, **filters))
        assert [job.total for job in usage.jobs] == [usage.total]
        return usage.total.guaranteed, usage.total.borrowed, usage.total.lost, usage.total.cost

    assert used() == used(tenant="vision") == used("lead") == pytest.approx((72, 36, 36, 144))
    research, product = pytest.approx((40, 20, 24, 72)), pytest.approx((32, 16, 12, 72))
    assert used(tenant="research") == used("dean") == used("dean", tenant="vision") == research
    assert used(tenant="product") == used("chief") == used(tenant="vision", department="product") == product


def test_a_wait_and_its_causes_are_split_at_the_teams_move(moved):
    def waited(tenant):
        waits = measure_waits(moved.scope(2, 12, tenant=tenant))
        return sorted((wait.since, wait.until, wait.state, wait.causes["quota"]) for wait in waits.each if wait.seconds)

    assert waited("vision") == [(at(3), at(9), "cancelled", 5.5)]
    assert waited("research") == [(at(3), at(4), "waiting", 0.5), (at(8), at(9), "cancelled", 1)]
    assert waited("product") == [(at(4), at(8), "waiting", 4)]


def test_budgets_and_fairness_are_split_at_the_teams_move(moved):
    pool, spent = moved.pool(), {"vision": 72, "research": 36, "product": 36}
    measured = measure_consumption(Pool.objects.all(), at(12))
    assert {name: measured[moved.tenant(name).pk, pool.pk].spent_hours for name in spent} == pytest.approx(spent)
    [budget] = list_burn_downs(moved.actor("chief"), moved.tenant("product"), at(12))
    assert budget.left_hours == pytest.approx(1000 - 36)
    shares = build_fairness_report({"start": at(0).isoformat()}, COMMAND_LINE, at(12)).shares
    held = {share.tenant.name: share.held for share in shares}
    assert held == pytest.approx({"vision": 108, "research": 60, "product": 48})


def test_a_department_that_a_team_has_left_sees_its_figures_of_that_time_and_no_more(moved, visit):
    chief, period = visit("chief"), urlencode({"start": at(0).isoformat(), "time_zone": "UTC"})
    assert "vision: " in chief.open(f"/usage/?{period}").part("moved")
    listed = chief.open(f"/usage/jobs/?{period}&tenant=vision")
    job = Job.objects.get(name="train").pk
    assert ("train" in listed.text, f"/jobs/{job}/" in listed.html) == (True, False)
    assert chief.open(f"/jobs/{job}/").status == 404
    assert chief.open(f"/usage/?{period}&tenant=speech").status == 400
    assert not measure_usage(moved.scope(8, 12, "chief", tenant="vision")).jobs
    assert (
        "tenant=vision" in visit("admin").open(f"/usage/?{period}&tenant=product").html.split("department=product")[1]
    )


def test_a_department_takes_its_teams_along_only_from_its_move(records):
    change(tenants=[{"name": "science", "kind": "department"}])
    records.ran(0, 4)
    move(records, 3, "science", tenant="research")
    held = [measure_usage(records.scope(0, 5, tenant=name)).total.held for name in ("research", "science")]
    assert held == [4, 1]


def test_a_later_start_in_another_pool_leaves_the_wait_where_it_was(records):
    def figures():
        waits = [measure_waits(records.scope(0, 2, pool=pool)).hours for pool in ("h100", "a100")]
        shares = build_fairness_report({"start": at(0).isoformat()}, COMMAND_LINE, at(2)).shares
        return waits, {share.pool.name for share in shares}

    job = records.job(0)
    assert figures() == ([2, 0], {"h100"})
    records.ran(3, 4, pool="a100", job=job)
    assert figures() == ([2, 0], {"h100"})
    Job.objects.update(finished_at=at(4))
    records.clock.now = at(5)
    assert archive_jobs(actor=COMMAND_LINE) == 1
    assert figures() == ([2, 0], {"h100"})
    assert measure_waits(records.scope(0, 5, pool="a100")).hours == 3


# The matrix's bodies change little, so these change all that a report could depend on.
WEIGHTY_WRITES = [
    ("PATCH", "tenants/vision/", {"parent": "product"}),
    ("PATCH", "tenants/research/", {"parent": "product"}),
    ("PATCH", "tenants/vision/quotas/h100/", {"guaranteed": 1, "limit": 2, "weight": 9, "budget_hours": 1}),
    ("PUT", "tenants/research/quotas/h100/", {"guaranteed": 24, "limit": 24}),
    ("POST", "tenants/speech/remove/", {}),
    ("PATCH", "pools/h100/", {"rate": 99}),
    ("PATCH", "pools/h100/", {"rate": None}),
    ("POST", "jobs/{waiting}/reorder/", {"tier": "experiment"}),
    ("POST", "jobs/{waiting}/cancel/", {}),
]
FIXED = [("pools/h100/", {"name": "b", "model": "A100"}), ("tenants/vision/", {"name": "b", "kind": "department"})]
FIXED += [("tiers/training/", {"name": "b"}), ("people/member/", {"username": "b"})]


def test_no_write_route_changes_an_earlier_period_and_each_is_one_audited_action(world):
    departments = [{"name": "product", "kind": "department"}, {"name": "research", "members": {"dean": "lead"}}]
    change(pools=[{"name": "h100", "rate": 2}], tenants=departments)
    start, ids = world.clock.now, create_route_objects(world)
    world.submit("neighbour", gpus=8, workers=2, env={"SIMULATED_RUNTIME": "1d"})
    world.submit("neighbour", gpus=8, workers=2)
    ids["waiting"] = world.submit(gpus=8, workers=4).pk
    world.run_for(180, step=60)
    period = urlencode({"start": start.isoformat(), "end": (world.clock.now - timedelta(seconds=1)).isoformat()})
    admin, dean = (Client(headers={"Authorization": f"Bearer {world.token(name)}"}) for name in ("admin", "dean"))
    asked = [(admin, "usage/?tenant=research&"), (dean, "waits/?"), (admin, "fairness/report/?")]

    def figures():
        answers = [reader.get(f"/api/v1/{path}{period}").json() for reader, path in asked]
        for answer in answers[:2]:  # a team that was made since has a row of zeros
            answer["tenants"] = [team for team in answer["tenants"] if team["tenant"] in ("vision", "speech")]
        return dict(flatten_report(answers))

    before = figures()
    assert min(before[0, "cost"], before[1, "causes", "quota_hours"], before[2, "shares", 0, "entitled_gpu_hours"]) > 0
    rows = [line.split() for table in MATRIX for line in table.read_text().splitlines()[1:]]
    routes = [
        (row[0], row[1], BODIES.get(row[-1], {})) for row in rows if row[0] != "GET" and row[1].startswith("/api/")
    ]
    weighty = [(method, f"/api/v1/{path}", body) for method, path, body in WEIGHTY_WRITES]
    last_entry = AuditEntry.objects.first().pk
    for method, path, body in (*weighty, *routes):
        with transaction.atomic():
            answer = admin.generic(method, path.format(**ids), json.dumps(body), "application/json")
            assert answer.status_code < 300 or (method, path, body) in routes, answer.text
            if written := list(AuditEntry.objects.filter(pk__gt=last_entry)):
                assert_same(figures(), before)
            # A removed team's jobs end afterwards, in batches.
            parts = [entry for entry in written if not entry.action.startswith(("job.", *NOTHING_TO_UNDO))]
            if len(parts) > 1 and not all(map(why_irreversible, parts)):
                acts = {entry.act for entry in parts}
                assert (len(acts), None in acts) == (1, False), path
            transaction.set_rollback(True)
    for path, body in FIXED:
        for name, value in body.items():
            assert admin.patch(f"/api/v1/{path}", {name: value}, "application/json").status_code == 400
