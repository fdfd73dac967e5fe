"""A pool's slowdown across racks, starvation threshold and half-life, from the platform file to what runs."""

from dataclasses import replace

import pytest

from scheduling.engine import types
from scheduling.queries.replays.trace_export import export_trace
from scheduling.simulator.csv_files import TraceError
from scheduling.simulator.figures import measure
from scheduling.simulator.runner import replay
from scheduling.simulator.trace import Trace, TraceJob, TraceNode, TracePool, TraceTenant
from scheduling.simulator.trace_files import read_trace, write_trace
from scheduling.snapshot.load import load_snapshot
from tenants.actions.fleet import save_pool
from tenants.actor import COMMAND_LINE
from tenants.errors import Invalid
from tests.support.engine.story import MINUTE, Story, racks, team
from tests.support.traces import TRACE

SETTINGS = {"rack_slowdown": 0.4, "starvation_threshold": "30m", "half_life": "2h"}


def policy_of(pool):
    return pool.rack_slowdown, pool.starvation_threshold, pool.half_life


def test_a_new_pool_has_the_defaults_of_a_replay(world):
    loaded = load_snapshot(world.pool().cluster, world.clock.now).pools["h100"]
    assert policy_of(loaded) == policy_of(types.Pool("h100"))


def test_the_settings_reach_the_engine_and_an_exported_trace(make_scenario, tmp_path):
    scenario = make_scenario(nodes=1, pool=SETTINGS, a=(8, 8))
    scenario.submit("A1", "1x8")
    cluster = scenario.at(1).world.pool().cluster
    write_trace(tmp_path, export_trace(cluster, 1, actor=COMMAND_LINE).trace)
    for pools in (load_snapshot(cluster, scenario.clock.now).pools, read_trace(tmp_path).pools_by_name()):
        assert policy_of(pools["h100"]) == (0.4, 1800, 7200)


def test_past_use_fades_by_the_pools_half_life(make_scenario):
    scenario = make_scenario(nodes=1, pool=SETTINGS, a=(0, 8))
    scenario.submit("A1", "1x8")
    assert scenario.skip_to(4 * 60).quota_usage("a").consumption.past_use == 6  # of 8 GPUs, after two half-lives


@pytest.mark.parametrize(("threshold_minutes", "code"), [(30, "reserved"), (240, "next")])
def test_a_job_reserves_a_node_after_the_pools_starvation_threshold(threshold_minutes, code):
    settings = {"starvation_threshold": threshold_minutes * MINUTE}
    story = Story(racks(3), [team("A", 0), team("B", 0)], pool_settings=settings)
    for number, shape in enumerate(("1x7", "1x8", "1x8"), start=1):
        story.running(f"B{number}", shape, f"n{number}")
    story.submit("A1", "1x8")
    story.through(31).submit("B4", "1x1")
    assert story.why_waiting("B4").code == code


@pytest.mark.parametrize(("slowdown", "start_s", "end_s"), [(0, 10, 1010), (0.02, 10, 1030), (0.5, 5000, 6000)])
def test_a_replayed_gang_spreads_only_where_the_pools_slowdown_is_small(slowdown, start_s, end_s):
    fixed = [TraceJob(f"a{n}", "a", "critical", n, 5 if n == 1 else 5000 - n, 1, 8) for n in range(3)]
    gang = TraceJob("b1", "b", "training", 10, 1000, 2, 8, checkpoint_every_s=600, saves_on_notice=False)
    nodes = tuple(TraceNode(f"n{number}", "H100", 8, "block", rack) for number, rack in enumerate("rrss"))
    tenants = TraceTenant("a", 24), TraceTenant("b", 0)
    trace = Trace((*fixed, gang), tenants, nodes, pools=(TracePool("all", rack_slowdown=slowdown),))
    result = replay(trace)
    assert (result.attempts[-1].start_s, result.attempts[-1].end_s) == (start_s, end_s)
    assert measure(trace, result).gang_time_rack_local_pct == (100 if start_s > 10 else 0)


@pytest.mark.parametrize(
    ("field", "value", "advice"),
    [
        ("rack_slowdown", 15, "0.15 for 15 percent"),
        ("rack_slowdown", -0.1, "equal to 0"),
        ("rack_slowdown", "nan", "number"),
        ("half_life", 0, "more than zero"),
        ("half_life", "90d", "1m to 30d"),
        ("starvation_threshold", "4s", "1m to 30d"),
    ],
)
def test_a_value_out_of_range_is_refused_with_advice(world, field, value, advice):
    with pytest.raises(Invalid, match=advice):
        save_pool(world.pool(), {field: value}, actor=COMMAND_LINE)


@pytest.mark.parametrize("setting", [{"rack_slowdown": 15}, {"half_life_s": 0}, {"starvation_threshold_s": 10**9}])
def test_a_value_out_of_range_in_a_trace_is_refused(tmp_path, setting):
    write_trace(tmp_path, replace(TRACE, pools=(TracePool("all", **setting),)))
    with pytest.raises(TraceError, match=f"pools.csv, line 2, column {next(iter(setting))}"):
        read_trace(tmp_path)
