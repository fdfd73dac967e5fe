"""How long the fairway command takes to start: python -m tests.benchmarks.startup"""

import os
import resource
import subprocess
import tempfile
import time
from statistics import median

from tests.support.serving import FAIRWAY, serve

RUNS = 7
PLATFORM = """
clusters: [{name: lab, backend: simulated, fleet: [{model: H100-80GB, nodes: 4}]}]
pools: [{name: h100, cluster: lab, model: H100-80GB}]
tenants: [{name: vision, quotas: {h100: {guaranteed: 8}}}]
"""
JOB = b"name: train\nimage: train:1\ngpus: 1\n"
COMMANDS = ("--help", "jobs", "submit - --dry-run")


def seconds(command, env):
    """Runs the command, and returns its wall-clock time and its CPU time."""
    began, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([FAIRWAY, *command.split()], input=JOB, env=env, capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - began, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, serve(folder) as portal:
        portal.admin("apply", "-", stdin=PLATFORM)
        env = os.environ | {"FAIRWAY_URL": portal.url, "FAIRWAY_TOKEN": portal.admin("token", "--tenant", "vision")}
        seconds("submit -", env)  # so that there is a table to print
        for command in COMMANDS:
            wall, cpu = zip(*(seconds(command, env) for _ in range(RUNS)), strict=True)
            print(f"fairway {command}: median {median(wall) * 1000:.0f} ms, {median(cpu) * 1000:.0f} ms of CPU")
