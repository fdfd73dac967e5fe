"""Runs the real command under limits on memory and CPU time, which the kernel enforces."""

import sys
from pathlib import Path

from tests.support.serving import FAIRWAY

# One arena, or each thread would reserve 64 MiB of addresses that it never uses.
SCRIPT = """#!/bin/sh
ulimit -v {kib} && ulimit -t {cpu_s} && MALLOC_ARENA_MAX=1 exec {python} {fairway} "$@"
"""


def with_rlimits(folder, *, memory_mib, cpu_s, program=FAIRWAY):
    """Returns a wrapper script that sets RLIMIT_AS and RLIMIT_CPU, to pass as `program` to `fairway` or `serve`."""
    script = Path(folder, f"{Path(program).name}-{memory_mib}-{cpu_s}")
    if not script.exists():  # a shell that reads it while it is written again would find it empty
        script.write_text(SCRIPT.format(kib=memory_mib * 1024, cpu_s=cpu_s, python=sys.executable, fairway=program))
        script.chmod(0o700)
    return script


MIB = 2**20


def assert_done(done):
    assert done.returncode == 0, done.stderr[-2000:]


def assert_failed(done, cause):
    assert (done.returncode > 0, "Traceback" in done.stderr) == (True, False), done.stderr[-2000:]
    assert cause in done.stderr


def padded(template, size):
    """Returns the template with its one @ replaced by enough letters to reach this size."""
    return template.replace("@", "x" * (size - len(template) + 1))
