"""Takes an admin through a week's tasks in the browser, starting from an empty portal."""

import re

import pytest

from tests.support.browser.person import IMAGE, SAVES_ON_NOTICE


@pytest.mark.slow
def test_an_admins_week(site):
    admin, clock = site.sign_in("admin"), site.clock
    set_up_the_platform(admin)
    add_teams(admin)
    lead, owner = site.add_user(admin, "lena"), site.add_user(admin, "sam")
    borrower = borrow_two_nodes(lead)
    handle_overnight_faults(admin, owner, clock)
    decide_quota_requests(admin, lead)
    move_quota(admin, lead)
    start_a_large_gang(admin, owner, clock)
    explain_a_preemption(admin, owner, borrower, clock)
    take_a_rack_down(admin, lead, borrower, clock)
    reslice_a_node(admin, owner, clock)
    chase_idle_gpus(admin, owner, clock)
    export_usage(admin)


def set_up_the_platform(admin):
    """Creates a cluster of five racks of eight 8-GPU nodes, a pool and a tier."""
    admin.inspect()
    admin.follow("New cluster")
    admin.fill({"Name": "lab", "Model": "H100-80GB", "Nodes": 40}, "Create cluster")
    admin.sees("lab are simulated", "#simulated")
    admin.reload_until("H100-80GB in lab")
    admin.follow("H100-80GB in lab")
    admin.fill({"Name": "h100", "Rate (USD per GPU-hour)": 2}, "Create pool")
    admin.follow("New tier")
    admin.fill({"Name": "quick", "Priority": 300, "Minimum run": "0s", "Idle timeout": "6m"}, "Create tier")
    admin.sees("Healthy", "#cluster-lab")


def add_teams(admin):
    admin.go("Teams", "New team or department")
    admin.fill({"Name": "research", "Kind": "department"}, "Create")

    admin.go("Teams", "New team or department")
    admin.fill({"Name": "speech", "Department": "research", "Group": "speech-staff", "Role": "member"})
    admin.fill({"Guaranteed in h100": 312, "Limit in h100": 400}, "Preview")
    admin.sees("Namespace team-speech", "#preview")
    admin.sees("ResourceQuota", "#preview")
    admin.press("Create")
    admin.reload_until("Applied", "#quota-h100")
    add_member(admin, "sam", "member")

    admin.go("Teams", "New team or department")
    admin.fill({"Name": "vision", "Department": "research"}, "Create")
    admin.follow("Set quota in h100")
    admin.fill({"Guaranteed GPUs": 2}, "Save quota")
    admin.reload_until("Applied", "#quota-h100")
    add_member(admin, "lena", "lead")


def add_member(admin, username, role):
    admin.follow("People", "Add member")
    admin.fill({"Username": username, "Role": role}, "Save member")
    admin.sees(f"{username}", "#members")


def borrow_two_nodes(member):
    member.follow("Submit a job")
    member.fill({"Name": "finetune", "Image": IMAGE, "Workers": 2, "GPUs per worker": 8, "Tier": "quick"})
    member.fill({"Environment": "SIMULATED_RUNTIME=30d", **SAVES_ON_NOTICE}, "Submit job")
    return member.page.url


def handle_overnight_faults(admin, owner, clock):
    flaky = owner.submit("flaky", {"XID": 79})
    owner.submit("stuck", {"UNSCHEDULABLE": "0/40 nodes are available"})
    admin.go("Overview")
    admin.reload_until("XID 79", "#attention", lambda: clock.skip(seconds=40))
    admin.reload_until("0/40 nodes are available", "#attention", lambda: clock.skip(seconds=20))
    admin.inspect()
    admin.follow("stuck", within="#attention")
    admin.sees("the cluster cannot schedule its pods", "#answer")
    admin.press("Cancel job")
    admin.go("Overview", "is out of service")
    admin.sees("XID 79")
    admin.press("Clear fault")
    owner.open(flaky)
    owner.press("Cancel job")
    clock.skip(hours=8)
    admin.go("Overview")
    admin.reload_until("Nothing. No node is down", "#attention")


def decide_quota_requests(admin, lead):
    for gpus, fit, decision, button, outcome in (
        (4, "+4 fits on all of its dates", {}, "Approve", "Approved by admin"),
        (8, "+2 would", {"Guaranteed GPUs to add": 2, "Note": "Only two are left."}, "Approve", "+2 guaranteed"),
        (16, "does not fit", {"Note": "The pool is fully promised."}, "Refuse", "The pool is fully promised."),
    ):
        lead.go("Requests", "Ask for vision")
        lead.fill({"More guaranteed GPUs": gpus, "Reason": "A deadline."}, "Send request")
        admin.go("Overview", f"+{gpus} GPUs in h100")
        admin.sees("A deadline.", "#request-details")
        admin.sees("GPU-hours 1", "#recent")
        admin.sees(fit, "#fit")
        if gpus == 4:
            admin.sees("For the average job", "#replay")
            admin.inspect()
        admin.fill(decision, button)
        lead.reload_until(outcome, "#decision")
    lead.sees("Guaranteed 8", "#quota-usage")
    lead.sees("Applied", "#quota-usage")
    lead.go("Audit log")
    lead.sees("guaranteed 2 → 6")
    lead.sees("guaranteed 6 → 8")


def move_quota(admin, lead):
    admin.go("Requests", "Move quota")
    admin.fill({"From": "vision", "To": "speech", "GPUs": 2, "Jobs on those GPUs": "wait"})
    admin.sees("1 running job could be reclaimed", "#preview")
    admin.sees("finetune", "#preview")
    admin.fill({"Jobs on those GPUs": "drain"})
    admin.sees("1 job gets notice at once", "#preview")
    admin.inspect()
    admin.fill({"Jobs on those GPUs": "wait", "Note": "For the large run."}, "Move quota")
    lead.sees_notification("For the large run.")


def start_a_large_gang(admin, owner, clock):
    owner.open(owner.submit("in-the-way", {"RUNTIME": "100m"}, workers=10, gpus=5, time_limit="2h"))
    owner.reload_until("Running on 50 GPUs", "#answer")
    admin.go("Map")
    admin.fill({"Nodes": "free"})
    admin.sees("Of 224, on 28 nodes", "#totals")
    admin.sees("At most 8 together", "#totals")

    large = owner.submit("pretrain", workers=32, gpus=8, **{"topology.level": "block", "topology.required": "on"})
    clock.skip(minutes=25)
    admin.go("Map")
    admin.reload_until("Nodes reserved", "#gangs")
    admin.sees("Time limits free its place", "#gangs")
    owner.open(owner.submit("short", {"RUNTIME": "5m"}, workers=7, gpus=8, time_limit="10m"))
    owner.reload_until("Running on 56 GPUs", "#answer")  # the other block has only six free nodes
    owner.open(large)
    owner.sees("Estimated start: in 1", "#answer")
    clock.skip(minutes=80)
    owner.reload_until("Running on 256 GPUs", "#answer")


def explain_a_preemption(admin, owner, borrower, clock):
    large = owner.page.url
    owner.open(owner.submit("transcribe", workers=7, gpus=8))
    owner.reload_until("Running on 56 GPUs", "#answer", lambda: clock.skip(seconds=5))
    admin.go("Fairness")
    admin.page.locator("a[href*='fairness/stops']").first.click()
    admin.follow("finetune")
    admin.sees("Why stopped Reclaim", "#attempt-1")
    admin.sees("Stopped for transcribe", "#attempt-1")
    admin.sees("vision held 16 GPUs with 6 guaranteed", "#attempt-1")
    admin.sees("speech, which claimed, held 256 GPUs with 314 guaranteed", "#attempt-1")
    assert admin.page.url == borrower
    owner.press("Cancel job")
    owner.open(large)
    owner.press("Cancel job")
    admin.reload_until("Running on 16 GPUs", "#answer", lambda: clock.skip(seconds=5))


def take_a_rack_down(admin, lead, borrower, clock):
    rack = re.search(r"rack-\d+", admin.page.locator("#attempt-2").text_content())[0]
    admin.go("Map", rack)
    closing = set(re.findall(r"node-\d+", admin.read("#map")))
    admin.follow("Plan maintenance")
    window = {"From (UTC)": clock.after(hours=2), "Until (UTC)": clock.after(hours=5), "Reason": "A new switch"}
    admin.fill(window, "Plan it")
    admin.sees("Maintenance is planned for 64 GPUs of h100")

    lead.go("Overview")
    lead.sees("A new switch")
    lead.follow("Submit a job")
    lead.fill({"Name": "long", "Image": IMAGE, "Workers": 2, "GPUs per worker": 8})
    lead.sees("Borrows 16 GPUs", "#forecast")
    assert len(closing) == 8
    assert not closing & set(re.findall(r"node-\d+", lead.read("#forecast")))
    lead.open(borrower)
    lead.sees("Maintenance on its nodes begins", "#answer")
    clock.skip(minutes=117)
    lead.reload_until("Resumed from /ckpt", "#attempt-3", lambda: clock.skip(seconds=5))
    lead.sees("Work lost None", "#attempt-2")

    clock.skip(hours=4)
    admin.go("Fleet")
    admin.sees("Planned downtime in the last 30 days: 192 GPU-hours", "#maintenance")


def reslice_a_node(admin, owner, clock):
    owner.open(owner.submit("small", mig="1g.10gb", workers=7))
    clock.skip(minutes=30)
    admin.go("Layouts")
    admin.reload_until("would start 1 waiting job: small", "#recommendations")
    admin.press(re.compile("^Apply"))
    admin.reload_until("Applying")
    admin.reload_until("1 of 1 node done", "#progress", lambda: clock.skip(seconds=100))
    owner.reload_until("Running on", "#answer")


def chase_idle_gpus(admin, owner, clock):
    owner.submit("unmeasured", {"GPU_USE": "unknown"}, tier="quick")
    admin.open(owner.submit("on-call", {"GPU_USE": 0}, tier="quick"))
    admin.reload_until("Let it sit idle")
    admin.follow("Let it sit idle")
    admin.fill({"Reason": "It waits for pages."}, "Exempt it")
    owner.open(owner.submit("forgotten", {"GPU_USE": 0}, tier="quick", gpus=8))

    admin.go("GPU use")
    admin.reload_until("Warned; stops", "#idle-jobs", lambda: clock.skip(seconds=55))
    assert admin.page.locator("#idle-jobs tbody th a").all_inner_texts() == ["forgotten", "on-call"]
    admin.sees("Exempt: It waits for pages.", "#idle-jobs")
    owner.reload_until("Unless it uses them, it is stopped", "#idle-warning")
    owner.reload_until("Cancelled", "#job-head", lambda: clock.skip(seconds=55))
    owner.sees("idle", "#answer")
    owner.open("/jobs/?state=running")
    owner.sees("on-call")
    owner.sees("unmeasured")


def export_usage(admin):
    admin.go("Usage")
    admin.sees("vision · GPU-hours Guaranteed:")
    admin.sees("speech · GPU-hours Guaranteed:")
    assert hover_figure(admin, "vision", "Borrowed") > 0
    assert hover_figure(admin, "speech", "Borrowed") == 0
    assert {row["tenant"] for row in admin.download_csv() if float(row["cost"]) > 0} == {"speech", "vision"}
    admin.follow("Pool", within="#breakdown")
    assert [row["pool"] for row in admin.download_csv()] == ["h100"]
    admin.go("Queue waits")
    admin.sees("speech · Wait to start Median:")
    assert hover_figure(admin, "speech", "95th percentile") > 0
    admin.filter_by("Team or department", "vision")
    admin.sees("after 2 stops")


def hover_figure(person, team, series):
    texts = person.page.locator(".chart-bars title").all_text_contents()
    [text] = [text for text in texts if text.startswith(team)]
    return float(re.search(rf"{series}: <?([\d.]+)", text)[1])
