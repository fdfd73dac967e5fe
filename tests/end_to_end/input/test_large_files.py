"""The size limits of platform files and traces, through the real command under limits on memory and CPU time."""

import json
import subprocess

import pytest

from tests.support.bad_input.limits import MIB, assert_done, assert_failed, padded, with_rlimits
from tests.support.data_folders import query
from tests.support.serving import environment
from tests.support.world import PLATFORM

READ_TRACE = """
import sys
from pathlib import Path
from scheduling.simulator.trace_files import read_trace
print(len(read_trace(Path(sys.argv[1])).jobs))
"""


def team(number):
    groups = (
        f"  - {{group: 'cn=project-{number}-{n},ou=groups,dc=example,dc=com', role: member}}\n" for n in range(50)
    )
    return (
        f"- name: team-{number}\n  parent: department-{number % 50}\n  quotas: {{h100: {{limit: 8}}}}\n"
        f"  members: {{lead-{number}: lead}}\n  sso_groups:\n{''.join(groups)}"
    )


@pytest.mark.slow
def test_a_platform_file_of_16_mib_is_applied(tmp_path):
    fleet = "".join(f"{section}: {json.dumps(PLATFORM[section])}\n" for section in ("clusters", "pools"))
    departments = "".join(f"- name: department-{number}\n" for number in range(50))
    text = f"{fleet}tenants:\n{departments}{''.join(map(team, range(4290)))}# @"
    assert 15.8 * MIB < len(text) < 16 * MIB
    (tmp_path / "platform.yaml").write_text(padded(text, 16 * MIB))

    assert_done(run_capped(tmp_path, ["admin", "apply", tmp_path / "platform.yaml"], memory_mib=768, cpu_s=400))

    assert query(tmp_path, "SELECT count(*), sum(json_array_length(sso_groups)) FROM tenants_tenant") == [
        (4340, 4290 * 50)
    ]


@pytest.mark.slow
def test_16_mib_of_the_smallest_values_are_read(tmp_path):
    (tmp_path / "platform.yaml").write_text("teams: [" + "a," * (8 * MIB - 5) + "]\n")
    done = run_capped(tmp_path, ["admin", "apply", tmp_path / "platform.yaml"], memory_mib=768, cpu_s=180)
    assert_failed(done, "teams: Unknown field")


def run_capped(folder, arguments, **caps):
    """Runs the command under these limits. It needs no timeout, since the limit on CPU time ends it."""
    command = [with_rlimits(folder, **caps), *arguments]
    return subprocess.run(command, env=environment(folder), capture_output=True, text=True)


def write_trace(folder, *, jobs=1, workers=1, depth=1):
    tenants = [f"t{level},4096,{f't{level + 1}' * (level + 1 < depth)}\n" for level in range(depth)]
    (folder / "tenants.csv").write_text("tenant,guaranteed_gpus,parent\n" + "".join(tenants))
    nodes = (f"n{number},H100,64,b,r\n" for number in range(64))
    (folder / "nodes.csv").write_text("node,gpu_model,gpus,block,rack\n" + "".join(nodes))
    with (folder / "jobs.csv").open("w") as file:
        file.write("job,tenant,tier,submit_s,duration_s,workers,gpus_per_worker\n")
        file.writelines(f"j{number},t0,training,{number},600,{workers},1\n" for number in range(jobs))


def simulate(folder, *options, memory_mib=512, cpu_s=30):
    arguments = ["simulate", folder, "--out", folder / "out", *options]
    return run_capped(folder, arguments, memory_mib=memory_mib, cpu_s=cpu_s)


@pytest.mark.slow
def test_a_trace_at_every_limit_is_replayed(tmp_path):
    write_trace(tmp_path, jobs=64, workers=4096, depth=5)
    assert "64 of 64 jobs ran" in simulate(tmp_path, "--max-rows", "64").stdout


@pytest.mark.parametrize(
    ("shape", "cause"),
    [({"jobs": 65}, "limit of 64 rows"), ({"workers": 4097}, "1 to 4,096 workers"), ({"depth": 6}, "at most 5 deep")],
)
def test_a_trace_past_a_limit_is_refused(tmp_path, shape, cause):
    write_trace(tmp_path, **shape)
    assert_failed(simulate(tmp_path, "--max-rows", "64"), cause)


@pytest.mark.slow
def test_a_trace_has_5_million_rows_at_most(tmp_path):
    """A trace at the limit is only read and checked, since replaying it would take hours."""
    write_trace(tmp_path, jobs=5_000_000)
    (tmp_path / "read.py").write_text(READ_TRACE)
    done = run_capped(tmp_path, [tmp_path], memory_mib=3072, cpu_s=400, program=tmp_path / "read.py")
    assert done.stdout == "5000000\n", done.stderr

    with (tmp_path / "jobs.csv").open("a") as file:
        file.write("last,t0,training,0,600,1,1\n")
    assert_failed(simulate(tmp_path, memory_mib=768, cpu_s=90), "limit of 5,000,000 rows")
