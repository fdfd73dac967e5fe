"""Reading trace files as people save them, and the errors for those that are wrong."""

import pytest

from scheduling.simulator.csv_files import TraceError
from scheduling.simulator.runner import replay
from scheduling.simulator.trace import Trace, TraceJob, TraceNode, TraceTenant
from scheduling.simulator.trace_files import read_trace, write_trace
from tests.support.traces import CLEAN, JOBS

TRACE = Trace(
    (
        TraceJob("j1", "café", "training", 0, 1200.5, 2, 8),
        TraceJob("j2", "café", "experiment", 60, 86400, 1, 1, saves_on_notice=False),
    ),
    (TraceTenant("café", 16),),
    (TraceNode("n1", "H100", 8, "b1", "r1"), TraceNode("n2", "H100", 8, "b1", "r1")),
)
SEMICOLONS = JOBS.replace(",", ";")
SAVED = {
    "clean": JOBS,
    "byte order mark": JOBS.encode("utf-8-sig"),
    "UTF-16 with tabs": JOBS.replace(",", "\t").encode("utf-16"),
    "Windows": JOBS.replace("\n", "\r\n").encode("cp1252"),
    "classic Mac": JOBS.replace("\n", "\r"),
    "decimal commas": SEMICOLONS.replace("1200.5", "1.200,5").replace("86400", "86.400"),
    "separator line": "sep=;\n" + SEMICOLONS,
    "grouped digits": JOBS.replace("86400", '"86,400"'),
    "exponent": JOBS.replace("86400", "8.64E+04"),
    "whole numbers with decimals": JOBS.replace(",2,8,1", ",2.0,8.00,1.0"),
    "title and empty rows": "October's jobs,,\n\n" + JOBS + ",,,,,,,\n\n",
    "typed header": JOBS.replace("gpus_per_worker", "GPUs per worker").replace("job,", " Job ,"),
    "words for flags": JOBS.replace(",1\n", ",TRUE\n").replace(",0\n", ",No\n"),
    "capitalised tier": JOBS.replace("training", "Training"),
    "extra column": "".join(f"{line},notes\n" for line in JOBS.splitlines()),
    "two files joined": JOBS.replace("j2", JOBS.splitlines()[0] + "\nj2"),
}


def read(folder, most_rows=100, **files):
    for name, content in (CLEAN | files).items():
        if content is not None:
            (folder / f"{name}.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_trace(folder, most_rows)


@pytest.mark.parametrize("form", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, form):
    assert read(tmp_path, jobs=SAVED[form]) == TRACE


def test_a_closing_row_of_totals_is_not_data(tmp_path):
    totals = {"jobs": "Sum,,,,87600.5,3,9,\n", "tenants": "Total,16\n,\n", "nodes": "Grand total,,16,,\n"}
    assert read(tmp_path, **{name: CLEAN[name] + row for name, row in totals.items()}) == TRACE


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        (",2,8", ",two,8", "line 2, column workers: 'two' is not a number."),
        (",2,8", ",2.5,8", "line 2, column workers: 2.5 is not a whole number."),
        (",2,8", ",0,8", "line 2, column workers: a job has 1 to 4,096 workers."),
        (",2,8", ",,8", "line 2, column workers: it is empty."),
        ("86400", "-1", "line 3, column duration_s: -1 is not between 0 and"),
        ("86400", "nan", "line 3, column duration_s: 'nan' is not a number."),
        ("86400", "86,400", "line 3, column 9: the row has more cells than the 8 in the header."),
        ("j2", "\n\nj1", "line 5, column job: 'j1' is already on line 2."),
        ("j2,café", "j2,bar", "line 3, column tenant: 'bar' is not in tenants.csv (café)."),
        ("experiment", "urgent", "line 3, column tier: 'urgent' is not in the tiers"),
        (",1,1,0", ",1,1,maybe", "line 3, column saves_on_notice: 'maybe' is not 1 or 0."),
        ("saves_on_notice", "save_on_notice", "line 1, column save_on_notice: it is unknown. Did you mean saves_on"),
        ("workers,", "", "line 1, column workers: it is missing from the header."),
    ],
)
def test_a_bad_row_is_named_by_file_line_and_column(tmp_path, right, wrong, message):
    with pytest.raises(TraceError) as fault:
        read(tmp_path, jobs=JOBS.replace(right, wrong))
    assert str(fault.value).startswith(f"jobs.csv, {message}")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"nodes": None}, "has no nodes.csv"),
        ({"jobs": JOBS.splitlines()[0]}, "jobs.csv has no rows"),
        ({"jobs": ""}, "jobs.csv, line 1: there is no header row"),
        ({"jobs": SEMICOLONS.replace("1200.5", "1.200")}, "could have a decimal mark or a thousands separator"),
        ({"tenants": "tenant,guaranteed_gpus,parent\ncafé,1,a\na,1,b\nb,1,a\n"}, "line 2, column parent: the tree"),
        ({"tenants": "tenant,guaranteed_gpus,limit_gpus\ncafé,16,8\n"}, "column limit_gpus: it is below the guarantee"),
        ({"maintenance": "node,start_s,end_s\nn3,0,5\n"}, "maintenance.csv, line 2, column node: 'n3' is not in"),
        (
            {"tenants": "tenant,guaranteed_gpus,parent\ncafé,8,lab\nbar,8,Lab\n"},
            "tenants.csv, line 3, column parent: 'Lab' is written 'lab' on line 2",
        ),
        (
            {"nodes": CLEAN["nodes"].replace("n2,H100,8,b1,r1", "n2,H100,8,b1,R1")},
            "nodes.csv, line 3, column rack: 'R1' is written 'r1' on line 2",
        ),
        (
            {"tenants": "tenant,guaranteed_gpus,parent\ncafé,8,\xe9\nbar,8,e\u0301\n"},
            r"'e\\u0301' is written '\\xe9'",
        ),
        ({"tenants": "tenant,guaranteed_gpus\n\x1b[2J,8\n"}, r"is not in tenants.csv \(\\x1b\[2J\)"),
        ({"most_rows": 1}, "jobs.csv has more than the limit of 1 rows"),
    ],
)
def test_a_trace_that_makes_no_sense_is_refused_with_the_cause(tmp_path, files, message):
    with pytest.raises(TraceError, match=message):
        read(tmp_path, **files)


@pytest.mark.parametrize("name", ["=1+1", "@cmd", "-x", "'=quoted", 'a,"b"', "#1"])
def test_a_name_is_written_as_text_and_read_back_unchanged(tmp_path, name):
    trace = Trace((TraceJob(name, "café", "training", 0, 1, 1, 1),), TRACE.tenants, TRACE.nodes)
    write_trace(tmp_path, trace)
    assert (tmp_path / "jobs.csv").read_text().splitlines()[1][0] not in "=+-@"
    assert read_trace(tmp_path) == trace


WITH_ROLES = JOBS.replace("1200.5,2,8", "1200.5,6,8")
ROLES = "job,role,workers,gpus_per_worker,cpus_per_worker\nj1,head,1,0,8\nj1,trainer,1,8,\nj1,rollout,4,1,\n"


def test_a_job_with_roles_is_read_written_and_replayed(tmp_path):
    trace = read(tmp_path, jobs=WITH_ROLES, roles=ROLES, nodes=CLEAN["nodes"] + "c1,none,0,b2,r9\n")
    assert [job.gpus for job in trace.jobs] == [12, 1]
    write_trace(tmp_path / "again", trace)
    assert read_trace(tmp_path / "again") == trace
    first = replay(trace).attempts[0]
    assert (first.nodes, first.slowdown) == (("c1", "n1", "n2", "n2", "n2", "n2"), 1)


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({"jobs": JOBS}, "jobs.csv, line 2, column workers: its roles in roles.csv have 6 in all."),
        ({"roles": ROLES.replace("1,8,", "1,4,")}, "column gpus_per_worker: its largest worker in roles.csv has 4."),
        ({"roles": ROLES.replace("j1,head", "j3,head")}, "roles.csv, line 2, column job: 'j3' is not in jobs.csv"),
        ({"roles": ROLES.replace("rollout", "head")}, "roles.csv, line 4, column role: 'head' is already on line 2."),
    ],
)
def test_roles_must_agree_with_their_job(tmp_path, files, problem):
    with pytest.raises(TraceError, match=problem):
        read(tmp_path, **{"jobs": WITH_ROLES, "roles": ROLES} | files)


def with_min_workers(jobs, min_workers):
    header, first, second = jobs.splitlines()
    return f"{header},min_workers\n{first},{min_workers}\n{second},\n"


def test_an_elastic_job_is_read_and_written(tmp_path):
    trace = read(tmp_path, jobs=with_min_workers(JOBS, 1))
    assert [job.min_workers for job in trace.jobs] == [1, None]
    write_trace(tmp_path / "copy", trace)
    assert read_trace(tmp_path / "copy") == trace


@pytest.mark.parametrize(
    ("jobs", "min_workers", "roles", "problem"),
    [
        (JOBS, 0, None, "give 1 to 2, or leave it empty."),
        (JOBS, 3, None, "give 1 to 2, or leave it empty."),
        (JOBS.replace(",2,8", ",2,0"), 1, None, "only workers with GPUs can be elastic."),
        (WITH_ROLES, 2, ROLES, "give 3 to 6, or leave it empty."),
    ],
)
def test_an_impossible_smallest_size_is_refused(tmp_path, jobs, min_workers, roles, problem):
    with pytest.raises(TraceError, match=f"line 2, column min_workers: {problem}"):
        read(tmp_path, jobs=with_min_workers(jobs, min_workers), roles=roles)
