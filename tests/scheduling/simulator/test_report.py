"""The simulator's HTML report."""

import re
from dataclasses import replace

import pytest

from scheduling.engine.explain.wording import Reason
from scheduling.simulator.model import SimulatedAttempt
from scheduling.simulator.report import write_report
from scheduling.simulator.runner import Replay
from tests.support.traces import GANG, SCHEDULE, SMALL, TRACE

IN_TURN = Replay(
    [
        SimulatedAttempt(GANG, "all", tuple("abcd"), 0, 0, 1, 0, end_s=1000),
        SimulatedAttempt(SMALL, "all", ("a",), 1000, 1000, 1, 0, end_s=1070),
    ]
)


@pytest.fixture
def report(tmp_path):
    def write(replays, trace=TRACE, title="lab"):
        write_report(tmp_path / "report.html", trace, replays, title)
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return write


def words(page):
    return re.sub("<[^>]+>", "", page.partition("<body>")[2])


def test_the_report_opens_with_the_policy_that_delays_jobs_least(report):
    page = report({"in-turn": IN_TURN, "reclaiming": SCHEDULE})
    answer = "Under reclaiming, the average job finishes 3 min 50 s late, against 5 min 50 s under in-turn."
    assert answer in words(page.partition("<figure")[0])
    assert len(re.findall('role="img"', page)) == 7
    assert "<td>24.3%</td><td><strong>100%</strong></td>" in page


def test_the_report_is_labelled_as_simulated_and_loads_nothing(report):
    page = report({"in-turn": IN_TURN})
    assert words(page).strip().startswith("Simulated.")
    assert ".chart-fill {" in page
    assert not re.search(r"src=|href=|@import|url\((?!#)|<script", page)


def test_a_policy_does_not_come_first_by_refusing_the_hard_jobs(report):
    choosy = Replay([SCHEDULE.attempts[1]], {"gang": Reason("too_large", "It exceeds the guarantee.")})
    text = words(report({"choosy": choosy, "in-turn": IN_TURN}))
    assert "Under in-turn, the average job" in text
    assert "Under choosy, 1 job did not finish." in text
    assert "1 job: It exceeds the guarantee." in text


def test_names_are_escaped(report):
    job = replace(SMALL, tenant="<i>")
    schedule = Replay([replace(SCHEDULE.attempts[1], job=job)])
    page = report({"<i>": schedule}, replace(TRACE, jobs=(job,)), title="<i>$content")
    assert "<i>" not in page
    assert "<h1>&lt;i&gt;$content</h1>" in page


def test_a_trace_with_no_jobs_says_so(report):
    assert "No job finished" in report({"fairway": Replay()}, replace(TRACE, jobs=()))
