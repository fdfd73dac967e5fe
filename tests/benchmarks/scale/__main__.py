"""`make bench`: runs each benchmark at full size and at a tenth, prints a table, and writes bench.json.

A benchmark is a module here whose `measure(size)` returns figures. Each run has a process of its own, so that none
inherits another's memory or Django settings.
"""

import argparse
import json
import os
import platform
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from multiprocessing import get_context
from pathlib import Path

from rich.console import Console
from rich.table import Column, Table

from tests.benchmarks.scale.figures import figures_of

BENCHMARKS = (
    "engine_cycle",
    "control_cycle",
    "fill",
    "reclaim",
    "engine_variants",
    "short_jobs",
    "control_plane",
    "pages",
    "crowded_pages",
    "submissions",
)
SIZES = (0.1, 1.0)


def measure_in_subprocess(name, size):
    print(f"{name}, at {size:.0%} of its size", file=sys.stderr, flush=True)
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(figures_of, name, size).result()


def machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "processor": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gb": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9),
        "python": platform.python_version(),
    }


def shown(value):
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


def table(results, sizes):
    figures = [Column(f"{size:.0%}", justify="right") for size in sizes]
    rows = Table("Benchmark", "Figure", *figures, "Unit", "Target", "", box=None)
    for name, by_size in results.items():
        for at_each_size in zip(*by_size.values(), strict=True):
            largest = at_each_size[-1]
            verdict = ("met" if largest.is_met else "MISSED") if largest.target and sizes[-1] == 1 else ""
            values = [shown(figure.value) for figure in at_each_size]
            rows.add_row(name, largest.name, *values, largest.unit, largest.target, verdict)
    return rows


def main():
    parser = argparse.ArgumentParser(description="Exits with 1 if a target is missed at full size.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)}; all if none is named")
    parser.add_argument("--size", type=float, help="only this part of the full size, such as 0.1")
    parser.add_argument("--out", type=Path, default=Path("bench.json"))
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark called {', '.join(sorted(unknown))}")
    sizes, results = (options.size,) if options.size else SIZES, {}
    for name in options.names or BENCHMARKS:
        results[name] = {size: measure_in_subprocess(name, size) for size in sizes}
        # After each, so that a failure loses none of those before it.
        options.out.write_text(json.dumps({"machine": machine(), "results": results}, default=asdict, indent=2) + "\n")
    Console(width=160, markup=False).print(table(results, sizes))
    return int(not all(figure.is_met for by_size in results.values() for figure in by_size.get(1, ())))


sys.exit(main())
