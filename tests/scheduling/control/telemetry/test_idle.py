"""Warning and stopping the jobs that leave their GPUs idle."""

from datetime import timedelta

from scheduling.queries.fleet.gpu_use import list_idle_attempts
from scheduling.queries.queue.reasons import explain_waiting
from tenants.models import AuditEntry
from tests.support.telemetry import QUERY
from tests.support.world import SAVES_ON_NOTICE


def warned(site):
    return [
        (idle.attempt.job, idle.stop_at - site.clock.now) for idle in list_idle_attempts(site.cluster, site.clock.now)
    ]


def test_an_idle_job_is_warned_and_then_saves_and_stops(site, visit):
    site.set_timeout("8m")
    job, busy = site.start(use=0, retries=3, **SAVES_ON_NOTICE), site.start(use=3)
    site.sample()
    site.sample(2)
    assert warned(site) == []

    site.sample(2)
    assert warned(site) == [(job, timedelta(minutes=4))]
    assert "stopped in 4 min" in job.events.get(action="idle").text
    assert "idle for 4 min. Unless" in visit("viewer").open(f"/jobs/{job.pk}/").part("idle-warning")
    assert "idle for 4 min" in visit("member").open("/").part(f"idle-{job.pk}")
    assert "idle for" not in visit("neighbour").open("/").text

    site.sample(2)
    assert site.state(job) == "running"
    site.sample(2)
    site.run_for(8, step=2)
    attempt = job.attempts.get()
    assert (site.state(job), attempt.outcome, site.state(busy)) == ("cancelled", "idle", "running")
    assert attempt.checkpoints.latest_complete().completed_at > attempt.notice_at
    assert AuditEntry.objects.get(action="job.stop_idle").tenant == job.tenant


def test_only_an_interactive_job_has_a_timeout_unless_its_tier_sets_one(site):
    batch, notebook = site.start(use=0), site.start(use=0, kind="interactive")
    assert [site.use(job)["idle_timeout_seconds"] for job in (batch, notebook)] == [None, 7200]

    site.set_timeout("8h")
    assert [site.use(job)["idle_timeout_seconds"] for job in (batch, notebook)] == [8 * 3600] * 2


def test_one_burst_on_one_gpu_withdraws_the_warning(site):
    site.set_timeout("4m")
    job = site.start(workers=2)
    site.show(site.gauges(job, 0))
    site.sample(4)
    assert warned(site)

    site.show(site.gauges(job, 0)[1:] + site.gauges(job, [0, 40, 0, 0])[:1])
    site.sample(2)
    assert (warned(site), site.use(job)["idle_seconds"], job.events.last().action) == ([], None, "active")


def test_a_gang_that_is_partly_measured_or_not_at_all_is_never_idle(site):
    site.set_timeout("2m")
    partly, unseen = site.start(workers=2), site.start()
    site.show(site.gauges(partly, 0)[1:])
    site.sample(10)

    assert [(site.state(job), site.use(job)["state"]) for job in (partly, unseen)] == [
        ("running", "partial"),
        ("running", "unknown"),
    ]
    assert (site.use(partly)["measured"], site.use(unseen)["used"]) == (15, None)


def test_a_gap_in_samples_does_not_count_as_idle_and_a_long_one_resets_the_count(site, visit):
    site.set_timeout("8m")
    job = site.start()
    site.show(site.gauges(job, 0))
    site.sample(6)
    assert warned(site) == [(job, timedelta(minutes=4))]

    site.server.pages[QUERY] = 502, "Bad Gateway"
    site.sample(6)
    assert (warned(site), site.state(job)) == ([], "running")
    assert "answered 502" in visit("admin").open("/").part("unmeasured-lab")
    site.show(site.gauges(job, 0))
    site.sample(2)
    assert warned(site) == [(job, timedelta(minutes=4))]

    site.sample(5, every=5)  # the sampler itself was down
    assert warned(site) == [(job, timedelta(minutes=4))]
    site.sample(11, every=11)
    assert (warned(site), site.use(job)["idle_seconds"]) == ([], 0)


def test_a_new_timeout_or_the_end_of_an_exemption_still_gives_the_whole_warning(site, visit):
    job, admin = site.start(use=0), visit("admin")
    site.sample(10)
    site.set_timeout("4m")
    site.sample(2)
    assert warned(site) == [(job, timedelta(minutes=2))]

    assert "Exempt: On call" in admin.fill(f"/jobs/{job.pk}/exemption/", {"reason": "On call"}).part("gpu-use")
    site.sample(10)
    assert (warned(site), site.state(job)) == ([], "running")

    admin.confirm(f"/jobs/{job.pk}/exemption/end/")
    site.sample(2)
    assert warned(site) == [(job, timedelta(minutes=2))]
    assert AuditEntry.objects.filter(action__in=["job.exempt", "job.end_exemption"], actor="admin").count() == 2


def test_nothing_is_stopped_in_a_cluster_that_is_only_observed(site):
    site.set_timeout("2m")
    job = site.start(use=0, env={"SIMULATED_XID": "79"})
    site.configure(mode="observe")
    site.sample(8)

    assert (site.use(job)["state"], site.state(job), warned(site)) == ("idle", "running", [])


def test_a_pool_may_bar_a_team_from_borrowing_while_its_gpus_are_idle(site):
    idler = site.start(use=0, gpus=4)
    site.sample(12)
    assert site.start(gpus=8, env={"SIMULATED_RUNTIME": "1s"}).state == "running"
    site.run_for(4, step=2)

    site.bar_idle_borrowers()
    borrower, inside, other = site.start(gpus=8), site.start(gpus=4), site.start("neighbour", gpus=6, workers=3)
    assert [job.state for job in (borrower, inside, other)] == ["waiting", "running", "running"]
    assert explain_waiting([borrower])[borrower.pk].code == "idle_gpus"
    [use] = site.api("viewer").get("gpu-use/").results
    assert (use["idle"], use["barred_from_borrowing"]) == (4, True)

    site.api("neighbour").post(f"jobs/{other.pk}/cancel/")
    site.api("admin").put(f"jobs/{idler.pk}/exemption/", {"reason": "On call"})
    site.cycle(times=4)
    assert site.state(borrower) == "running"
