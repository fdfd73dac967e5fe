"""Cost, the breakdowns of a total, and the lists of jobs and CSV files behind it."""

import csv
import html
import io
import re

import polars as pl
import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from scheduling.models import Job
from scheduling.reports.gpu_hours import GpuHours
from scheduling.reports.usage import measure_usage
from tenants.actions.fleet import save_pool
from tenants.actions.platform_file import export_platform
from tenants.actor import COMMAND_LINE
from tenants.errors import Invalid
from tenants.models import Tier
from tests.support.pages.reading import Page
from tests.support.usage_records import at


def set_rate(records, when, rate):
    records.clock.now = at(when)
    save_pool(records.pool(), {"rate": rate}, actor=COMMAND_LINE)


def rows_of(response):
    content = b"".join(response.streaming_content)
    assert content.startswith(b"\xef\xbb\xbf")
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def links_in(response, to):
    return {html.unescape(url) for url in re.findall(rf'href="({to}\?[^"]+)"', response.text)}


@pytest.fixture
def mixed(records, client):
    """Vision, guaranteed 8, holds 16 for two hours: 12 of member's, later preempted, and 4 of lead's."""
    set_rate(records, -1, 2)
    large = records.ran(1, 3, gpus=12, job=records.job(0), outcome="preempted", reason="reclaim", lost_s=1800).job
    small = records.ran(1, 4, gpus=4).job
    Job.objects.filter(pk=large.pk).update(owner=records.user("member"), gpus=12)
    Job.objects.filter(pk=small.pk).update(owner=records.user("lead"), tier=Tier.objects.get(name="experiment"))
    Job.objects.filter(pk=records.ran(0, 1, gpus=3, team="speech", pool="a100").job_id).update(submitted_by="ci")
    records.clock.now = at(5)
    client.force_login(records.user("admin"))
    return records


def test_each_hour_keeps_the_rate_of_its_time(records):
    records.ran(0, 5, gpus=2, outcome="preempted", lost_s=1800)
    for when, rate in ((1, 3), (2, 5), (3, None), (4, 10), (9, 1000)):
        set_rate(records, when, rate)
    usage = measure_usage(records.scope(0, 10))
    assert [hour.cost for hour in usage.over_time[:5]] == [0, 6, 10, 0, 10]
    assert (usage.total.billed, usage.total.unpriced) == (9, 4)
    assert {pool["name"]: pool["rate"] for pool in export_platform(actor=COMMAND_LINE)["pools"]}["h100"] == 1000
    for rate in (-1, "nan", "inf", "dear"):
        with pytest.raises(Invalid):
            set_rate(records, 11, rate)


def test_borrowing_is_shared_among_a_teams_jobs_by_their_gpus_under_any_filter(mixed):
    members = GpuHours(guaranteed=12, borrowed=12, lost=6, priced=18, cost=36)
    usage = measure_usage(mixed.scope(0, 5))
    assert [(*group.names, group.total) for group in usage.by("person")] == [
        ("member", members),
        ("lead", GpuHours(guaranteed=8, borrowed=4, priced=12, cost=24)),
        ("ci", GpuHours(borrowed=3)),
    ]
    assert [(*group.names, group.total) for group in usage.by("stop")] == [("reclaim", members)]
    for only in ({"person": "member"}, {"size": "medium"}, {"tier": "training", "tenant": "vision"}):
        assert measure_usage(mixed.scope(0, 5, **only)).total == members


@pytest.mark.parametrize("by", ["tenant", "person", "pool", "tier", "size", "time"])
def test_every_figure_leads_to_jobs_that_add_up_to_it_even_later(mixed, client, by):
    Job.objects.filter(pk=mixed.ran(4, None, gpus=2).job_id).update(submitted_by="ci")
    page = client.get(f"/usage/?period=6h&by={by}")
    figures = set(re.findall(r'<td class="num"><a href="(/usage/jobs/[^"]+)">([\d.]+)</a>', page.text))
    mixed.clock.now = at(9)
    assert len(figures) > 2
    for url, held in figures:
        jobs = rows_of(client.get(html.unescape(url).replace("/jobs/", "/export/")))
        assert sum(float(job["gpu_hours"]) for job in jobs) == float(held)
    [export] = [url for url in links_in(page, "/usage/export/") if url.endswith(by)]
    assert sum(float(row["cost"] or 0) for row in rows_of(client.get(export))) == 64


def test_the_lists_of_jobs_show_a_reader_only_their_own(mixed, client):
    client.force_login(mixed.user("viewer"))
    assert "Total 36.0 20.0 16.0 6.0 30.0 60.00" in Page(client.get("/usage/jobs/")).text
    assert "1 job" in Page(client.get("/usage/jobs/?stop=any")).text
    assert "3 waits" in Page(client.get("/waits/jobs/")).text
    for subject in ("usage", "waits"):
        assert {row["tenant"] for row in rows_of(client.get(f"/{subject}/export/"))} == {"vision"}


def test_the_api_pages_through_jobs_and_exports(mixed, client):
    headers = {"Authorization": f"Bearer {mixed.token('admin')}"}
    first = client.get("/api/v1/usage/jobs/?page_size=2", headers=headers).json()
    second = client.get(first["next"], headers=headers).json()
    assert ([job["cost"] for job in first["results"] + second["results"]], second["next"]) == ([36, 24, None], None)
    [stuck] = client.get("/api/v1/waits/jobs/?state=waiting", headers=headers).json()["results"]
    assert (stuck["kind"], stuck["wait_s"], stuck["unrecorded_hours"]) == ("resume", 7200, 2)
    sizes = client.get("/api/v1/waits/", headers=headers).json()["sizes"]
    assert [(size["name"], size["over_time"][-1]["p95_s"]) for size in sizes] == [("single", 0), ("medium", 3600)]
    table = rows_of(client.get("/api/v1/usage/export/?by=tenant-pool", headers=headers | {"Accept": "text/csv"}))
    assert [(row["tenant"], row["pool"], row["cost"]) for row in table] == [
        ("vision", "h100", "60"),
        ("speech", "a100", ""),
    ]


def test_a_name_is_never_a_formula_in_a_spreadsheet(records, client):
    risky = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1", "\n=1", "\uff1d1+1", "\u200b=1"]
    names = {name: f"'{name}" for name in risky} | {"a;=1": "a;'=1", 'ü, "模型"\nb-2': 'ü, "模型"\nb-2'}
    for name in names:
        Job.objects.filter(pk=records.ran(0, 1).job_id).update(name=name, submitted_by=name)
    records.clock.now = at(2)
    client.force_login(records.user("admin"))
    for subject in ("usage", "waits"):
        written = {(row["name"], row["person"]) for row in rows_of(client.get(f"/{subject}/export/"))}
        assert written == {(cell, cell) for cell in names.values()}


def test_a_lead_can_copy_the_figures_into_a_quota_request(mixed, client):
    client.force_login(mixed.user("lead"))
    [url] = links_in(client.get("/waits/?tenant=vision"), "/teams/vision/requests/new/")
    [reason] = Page(client.get(url)).fields["reason"]
    assert "9 to 32 GPUs: median wait 1 h" in reason
    assert "6.0 lost to stops" in reason


def test_the_value_of_a_filter_is_not_kept_in_memory(mixed, client):
    held = pl.Series(["held"], dtype=pl.Categorical)  # as a cached volume does, this stops Polars from dropping them
    for subject in ("usage", "waits"):
        assert client.get(f"/{subject}/?person=typed-once").status_code == 200
    categories = held.dtype.categories.to_series().to_list()
    assert ("member" in categories, "typed-once" in categories) == (True, False)


def test_a_job_counts_once_in_each_group_that_it_ran_in(records):
    job = records.job(0)
    for start, pool in ((0, "h100"), (2, "a100"), (4, "h100")):
        records.ran(start, start + 1.5, pool=pool, job=job, outcome="preempted")
    records.ran(-1, 3)
    records.ran(1, 1)  # it held nothing
    usage = measure_usage(records.scope(0, 6))
    assert {group.names: group.jobs for group in usage.by("pool")} == {("h100",): 2, ("a100",): 1}
    assert [group.jobs for group in usage.by("tenant")] == [2]


def test_more_jobs_take_no_more_queries(mixed, client):
    def counts():
        for url in ("/usage/?by=person", "/usage/jobs/", "/waits/?by=person", "/waits/jobs/"):
            with CaptureQueriesContext(connection) as queries:
                assert client.get(url).status_code == 200
            yield len(queries)

    few = list(counts())
    for number in range(60):
        Job.objects.filter(pk=mixed.ran(0, 1, outcome="drained").job_id).update(submitted_by=f"ci-{number}")
    assert list(counts()) == few
