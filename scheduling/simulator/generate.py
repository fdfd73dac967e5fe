"""Generates a seeded, invented workload with the shape of a production one.

Most jobs are small and short, and arrive at random, chiefly by day. Most GPU time goes to long runs, some of them
gangs, which a team starts as its earlier ones end. Now and then a team submits a sweep, all at once.
"""

import heapq
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from random import Random
from typing import TypeVar

from scheduling.simulator.trace import Trace, TraceJob, TraceNode, TraceTenant

Choice = TypeVar("Choice")

MINUTE, HOUR, DAY = 60, 3_600, 86_400
NODE_GPUS = 8
BUSIEST_HOUR, DAILY_SWING = 14, 0.7
TARGET_SWING = 0.08

# These map each choice to its weight.
QUICK_SIZES = {1: 62, 2: 18, 4: 12, 8: 8}
RUN_SIZES = {1: 14, 2: 14, 4: 22, 8: 30, 16: 12, 32: 6, 64: 2}
SWEEP_SIZES = {2: 1, 4: 2, 8: 3}
CHECKPOINT_POLICIES = {(30 * MINUTE, True): 55, (30 * MINUTE, False): 25, (2 * HOUR, False): 12, (0, False): 8}

QUICK_NAMES = ("eval", "debug", "profile", "embed", "export", "benchmark")
RUN_NAMES = ("finetune", "train", "distill", "ablation")


@dataclass(frozen=True)
class TeamProfile:
    """The parameters of one team's generated workload."""

    name: str
    target_gpus: int  # it starts another long run whenever its runs and sweeps request fewer GPUs than this
    largest_gang: int = 32  # in GPUs
    run_hours: float = 5  # the median; gangs run longer
    quick_per_day: float = 12
    sweep_gpus: int = 0
    sweeps_per_day: float = 0
    trial_minutes: float = 100  # the median, of the jobs in a sweep
    critical_share: float = 0  # of its quick jobs

    def target_gpus_at(self, time_s: float) -> float:
        return self.target_gpus * (1 + TARGET_SWING * _daylight(time_s))


@dataclass(frozen=True)
class Submission:
    """One generated job."""

    team: str
    name: str
    tier: str
    submit_s: float  # from a midnight
    duration_s: int
    total_gpus: int
    checkpoint_every_s: int = 0
    saves_on_notice: bool = False

    @property
    def workers(self) -> int:
        return math.ceil(self.total_gpus / NODE_GPUS)

    @property
    def gpus_per_worker(self) -> int:
        return self.total_gpus // self.workers

    def traced(self, name: str) -> TraceJob:
        """Returns the job as a row of a trace, under a name that must be unique there."""
        return TraceJob(
            name,
            self.team,
            self.tier,
            self.submit_s,
            self.duration_s,
            self.workers,
            self.gpus_per_worker,
            self.checkpoint_every_s,
            self.saves_on_notice,
        )


def example_trace(seed: int = 0, days: float = 4) -> Trace:
    """Returns a trace of six teams on 256 GPUs. Two want more than their guarantees, and two use theirs in bursts.

    Gangs that save on notice can run on half their workers.
    """
    guarantees = {
        TeamProfile("vision", target_gpus=52, quick_per_day=90, sweep_gpus=32, sweeps_per_day=0.5): 48,
        TeamProfile("language", target_gpus=76, quick_per_day=60): 64,
        TeamProfile("speech", target_gpus=14, largest_gang=16, quick_per_day=40, sweep_gpus=48, sweeps_per_day=1.5): 56,
        TeamProfile("search", target_gpus=24, largest_gang=16, quick_per_day=70, critical_share=0.1): 32,
        TeamProfile("robotics", target_gpus=20, largest_gang=16, quick_per_day=50): 24,
        TeamProfile("genomics", target_gpus=8, largest_gang=8, quick_per_day=30, sweep_gpus=32, sweeps_per_day=1): 32,
    }
    jobs = (job.traced(f"job-{index + 1:04}") for index, job in enumerate(workload(guarantees, 0, days * DAY, seed)))
    return Trace(
        jobs=tuple(replace(job, min_workers=job.workers // 2 or None) if job.saves_on_notice else job for job in jobs),
        tenants=tuple(TraceTenant(team.name, gpus) for team, gpus in guarantees.items()),
        nodes=tuple(
            TraceNode(
                f"node-{index + 1:02}", "H100-80GB", NODE_GPUS, f"block-{index // 16 + 1}", f"rack-{index // 8 + 1}"
            )
            for index in range(32)
        ),
    )


def workload(teams: Iterable[TeamProfile], start_s: float, end_s: float, seed: int | str) -> list[Submission]:
    """Returns the jobs that the teams submit between two times, in order."""
    jobs = [job for team in teams for job in _team_jobs(team, start_s, end_s, Random(f"{seed} {team.name}"))]
    return sorted((job for job in jobs if job.submit_s < end_s), key=lambda job: job.submit_s)


def quick_job(team: TeamProfile, time_s: float, random: Random) -> Submission:
    tier = "critical" if random.random() < team.critical_share else _pick({"experiment": 3, "training": 1}, random)
    duration = _heavy_tailed(8 * MINUTE, 1.3, 30, 6 * HOUR, random)
    return Submission(team.name, _name(QUICK_NAMES, random), tier, time_s, duration, _pick(QUICK_SIZES, random))


def long_run(team: TeamProfile, time_s: float, random: Random) -> Submission:
    gpus = _pick({size: weight for size, weight in RUN_SIZES.items() if size <= team.largest_gang}, random)
    is_gang = gpus > NODE_GPUS
    name = _name(("pretrain",) if gpus >= 4 * NODE_GPUS else RUN_NAMES, random)
    tier = "training" if is_gang else _pick({"training": 3, "experiment": 2}, random)
    duration = _heavy_tailed(team.run_hours * (1.6 if is_gang else 1) * HOUR, 1.0, 20 * MINUTE, 4 * DAY, random)
    return Submission(team.name, name, tier, time_s, duration, gpus, *_pick(CHECKPOINT_POLICIES, random))


def sweep(team: TeamProfile, time_s: float, random: Random) -> list[Submission]:
    gpus, typical_s = (
        _pick(SWEEP_SIZES, random),
        _heavy_tailed(team.trial_minutes * MINUTE, 0.5, 5 * MINUTE, 5 * HOUR, random),
    )
    trial = Submission(
        team.name, _name(("sweep",), random), "experiment", time_s, 0, gpus, *_pick(CHECKPOINT_POLICIES, random)
    )
    return [
        replace(
            trial,
            name=f"{trial.name}-{index + 1}",
            submit_s=time_s + 2 * index,
            duration_s=round(typical_s * random.uniform(0.7, 1.3)),
        )
        for index in range(team.sweep_gpus // gpus)
    ]


def activity(time_s: float) -> float:
    """Returns the rate of submissions at this time of day, relative to the daily average."""
    return 1 + DAILY_SWING * _daylight(time_s)


def _team_jobs(team: TeamProfile, start_s: float, end_s: float, random: Random) -> Iterator[Submission]:
    for time_s in _arrivals(team.quick_per_day, start_s, end_s, random):
        yield quick_job(team, time_s, random)
    sweep_times = list(_arrivals(team.sweeps_per_day, start_s, end_s, random))
    unfinished: list[tuple[float, int]] = []  # when each would end had it not waited, and its GPUs
    time_s = start_s
    while (time_s := time_s + round(random.expovariate(1 / (8 * MINUTE)))) < end_s:
        while unfinished and unfinished[0][0] <= time_s:
            heapq.heappop(unfinished)
        if sweep_times and sweep_times[0] <= time_s:
            sweep_times.pop(0)
            jobs = sweep(team, time_s, random)
        elif sum(gpus for _, gpus in unfinished) < team.target_gpus_at(time_s):
            jobs = [long_run(team, time_s, random)]
        else:
            continue
        for job in jobs:
            heapq.heappush(unfinished, (job.submit_s + job.duration_s, job.total_gpus))
        yield from jobs


def _arrivals(per_day: float, start_s: float, end_s: float, random: Random) -> Iterator[float]:
    """Yields arrival times from a Poisson process whose rate follows `activity`."""
    time_s, peak = start_s, 1 + DAILY_SWING
    while per_day and (time_s := time_s + round(random.expovariate(per_day * peak / DAY))) < end_s:
        if random.random() * peak < activity(time_s):
            yield time_s


def _daylight(time_s: float) -> float:
    return math.cos(2 * math.pi * (time_s - BUSIEST_HOUR * HOUR) / DAY)


def _heavy_tailed(median_s: float, spread: float, shortest_s: int, longest_s: int, random: Random) -> int:
    return max(shortest_s, min(longest_s, round(median_s * random.lognormvariate(0, spread))))


def _pick(weights: Mapping[Choice, int], random: Random) -> Choice:
    return random.choices(list(weights), list(weights.values()))[0]


def _name(stems: tuple[str, ...], random: Random) -> str:
    return f"{random.choice(stems)}-{random.getrandbits(16):04x}"
