"""GPU use as it is sampled, attributed and shown."""

from datetime import timedelta

from portal.celery import app
from scheduling import tasks
from scheduling.control.telemetry.use import MAX_SLOTS
from scheduling.models import GpuUse, HourlyUse, TelemetryStatus
from tests.support.http_servers import gauge


def figures(rows, *names):
    return [tuple(row[name] for name in names) for row in rows.results]


def test_held_and_used_are_shown_by_job_team_and_node_to_those_who_may_see_them(site, visit):
    half, unknown = site.start(use=50, name="half"), site.start(use="unknown", gpus=4)
    idle = site.start("neighbour", use=0, name="forgotten")
    site.sample()
    site.sample(30)
    admin, viewer = site.api("admin"), site.api("viewer")

    jobs = figures(admin.get("gpu-use/jobs/"), "job", "unused", "simulated")
    assert jobs == [(idle.pk, 8, True), (half.pk, 4, True), (unknown.pk, None, True)]
    assert figures(viewer.get("gpu-use/jobs/?state=idle"), "job") == []
    teams = figures(admin.get("gpu-use/"), "tenant", "held", "measured", "used", "used_hours")
    assert teams == [("research", 20, 16, 4, 2), ("speech", 8, 8, 0, 0), ("vision", 12, 8, 4, 2)]
    assert figures(viewer.get("gpu-use/"), "tenant") == [("vision",)]
    nodes = figures(admin.get("gpu-use/nodes/"), "held", "used", "unused")
    assert nodes == [(8, 0, 8), (8, 4, 4), (0, 0, 0), (4, None, None)]

    browser = visit("viewer")
    assert "Uses 4 of the 8 GPUs that it holds" in browser.open(f"/jobs/{half.pk}/").part("gpu-use")
    assert "no metrics" in browser.open(f"/jobs/{unknown.pk}/").part("gpu-use")
    team = browser.open("/teams/vision/")
    assert team.part("gpu-use-h100").endswith("12 8 4 0 50%")
    assert "forgotten" not in team.text
    overview = visit("admin").open("/admin/gpu-use/")
    assert "forgotten" in overview.part("idle-jobs")
    assert overview.part("gpu-use-speech-in-h100").endswith("8 8 0 8 0%")


def test_a_pod_counts_only_on_its_attempts_nodes_and_a_shared_device_only_once(site):
    job = site.start(gpus=1)
    [(_, labels, _)] = site.gauges(job, 0)
    pod, node = (labels["namespace"], labels["pod"]), labels["Hostname"]
    site.show([gauge("DEV_GPU_UTIL", 60, "node-004", 0, user) for user in (pod, ("other", "pod"))])
    site.sample()

    assert node != "node-004"
    assert (site.use(job)["state"], TelemetryStatus.objects.get().nodes) == ("unknown", {"node-004": 0.6})


def test_metrics_of_other_nodes_or_none_at_all_are_reported_as_an_error(site):
    for gauges, told in (([gauge("DEV_GPU_UTIL", 5, "exporter-abc", 0)], "exporter-abc"), ([], "no recent DCGM")):
        site.show(gauges)
        site.sample()
        assert told in TelemetryStatus.objects.get().error


def test_a_long_attempts_series_is_merged_into_few_slots_and_deleted_after_a_month(site):
    job = site.start(use=80, env={"SIMULATED_IDLE_AFTER": "5d"})
    site.sample(10 * 24 * 60, every=12 * 60)

    history = [slot["busy"] for slot in site.use(job)["history"]]
    assert MAX_SLOTS / 2 <= len(history) <= MAX_SLOTS
    assert [busy for busy in history if busy is not None] == [0.8] * 9 + [0] * 11

    site.sample(2)
    site.api("member").post(f"jobs/{job.pk}/cancel/")
    site.cycle(times=2)
    for days, rows in ((29, 1), (2, 0)):
        site.clock.now += timedelta(days=days)
        site.sample()
        assert (GpuUse.objects.count(), HourlyUse.objects.count()) == (rows, rows)


def test_ticks_sample_each_cluster_but_not_on_every_cycle(site, monkeypatch):
    monkeypatch.setitem(app.conf, "task_always_eager", True)
    began = site.clock.now
    for _ in range(2):
        tasks.tick()
        site.clock.advance(seconds=1)

    assert TelemetryStatus.objects.get().sampled_at == began


def test_a_simulated_job_with_an_invalid_use_is_rejected(site):
    for name, value in (("SIMULATED_GPU_USE", "150"), ("SIMULATED_GPU_USE", "lots"), ("SIMULATED_XID", "many")):
        assert f"{name} is" in site.start(env={name: value}).attempts.get().message
