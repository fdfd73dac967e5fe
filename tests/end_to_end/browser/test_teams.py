"""A researcher's week by keyboard alone, a lead's week, and live pages. Each test has its own pool and teams."""

import json
import re

import pytest

from tests.support.browser.person import IMAGE, SAVES_ON_NOTICE, KeyboardUser

pytestmark = pytest.mark.slow
PHONE = {"width": 390, "height": 800}
POOLS = {"h100": ("H100-80GB", 4), "a100": ("A100-80GB", 3), "l40": ("L40S", 1)}


def team(name, members, **quotas):
    return {"name": name, "members": members, "quotas": quotas}


PLATFORM = {
    "clusters": [
        {
            "name": "lab",
            "backend": "simulated",
            "fleet": [{"model": model, "nodes": nodes, "nodes_per_rack": 2} for model, nodes in POOLS.values()],
        }
    ],
    "pools": [{"name": name, "cluster": "lab", "model": model, "rate": 2} for name, (model, _) in POOLS.items()],
    "tiers": [{"name": "quick", "priority": 300, "min_run": "0s"}],
    "tenants": [
        team("vision", {"mo": "member"}, h100={"guaranteed": 8}),
        team("speech", {"sam": "member"}, h100={"guaranteed": 24}),
        team("robots", {"lena": "lead", "hal": "member"}, a100={"guaranteed": 8, "budget_hours": 5000}),
        team("search", {}, a100={"guaranteed": 8}),
        team("labels", {}, l40={"guaranteed": 8}),
    ],
}


@pytest.fixture(scope="module", autouse=True)
def _platform(running):
    running.portal.admin("apply", "-", stdin=json.dumps(PLATFORM))


def test_a_researchers_week_by_keyboard(site):
    admin, clock = site.sign_in("admin"), site.clock
    member, neighbour = site.add_user(admin, "mo", kind=KeyboardUser), site.add_user(admin, "sam")
    admin.page.close()
    get_a_gpu_for_debugging(member, clock)
    describe_a_real_job(member)
    check_before_submitting(member)
    survive_preemption(member, neighbour, clock)
    review_the_run(member, clock)
    run_a_sweep(member)
    debug_a_failure(member, clock)


def get_a_gpu_for_debugging(member, clock):
    member.follow("Start a notebook")
    member.fill({"Environment": "SIMULATED_RUNTIME=1d"}, "Submit job")
    member.sees("Running on 1 GPU", "#answer")
    member.sees("port-forward", "#connect")
    clock.skip(hours=3, minutes=45)
    member.sees("It reaches its time limit", "#time-warning")
    member.press("Cancel job")


def describe_a_real_job(member):
    member.go("Overview")
    member.inspect()
    member.follow("Submit a job")
    member.fill({"Name": "finetune", "Image": IMAGE, "Command": "torchrun train.py", "Workers": 5})
    member.fill({"GPUs per worker": 8, "Tier": "quick", "Time limit": "12h"})
    member.fill({"Environment": "SIMULATED_SAVE=1m\nSIMULATED_RUNTIME=10h", **SAVES_ON_NOTICE})
    member.unfold("Secrets")
    member.enter(member.page.locator("[data-field=secrets] input").first, "tracker")
    member.fill({"Pull secrets": "registry"}, "For me")
    member.go("Jobs", "Submit a job")
    member.press("finetune")


def check_before_submitting(member):
    member.sees("It can never start", "#forecast")
    member.fill({"Workers": 2})
    member.sees("Borrows 8 GPUs", "#forecast")
    member.sees("It starts now", "#forecast")
    member.press("Submit job")
    member.sees("Running on 16 GPUs", "#answer")
    member.sees("2 nodes in 1 rack", "#attempt-1")
    for kept in ("torchrun train.py", "tracker", "Pull secrets registry", "/ckpt"):
        member.sees(kept, "#job-body")


def survive_preemption(member, neighbour, clock):
    clock.skip(hours=1)
    neighbour.go("Jobs", "Submit a job")
    neighbour.fill({"Name": "transcribe", "Image": IMAGE, "Workers": 3, "GPUs per worker": 8, "Time limit": "2h"})
    neighbour.sees("It starts once others have stopped", "#forecast")
    neighbour.sees("a job of vision (16 GPUs)", "#forecast")
    neighbour.press("Submit job")
    member.sees("It has been given notice, and stops when it has saved, or else in", "#answer")
    clock.skip(minutes=1)
    member.sees("on notice.", "#events")
    member.sees("Preempted", "#attempt-1")
    member.sees("Why stopped Reclaim", "#attempt-1")
    member.sees("Stopped for a job of speech (24 GPUs)", "#attempt-1")
    member.sees("Work lost None", "#attempt-1")
    neighbour.reload_until("Running on 24 GPUs", "#answer")
    find_out_why_it_waits(member)

    checkpoint = member.read("#checkpoints code")
    neighbour.press("Cancel job")
    member.sees(f"Resumed from {checkpoint}, saved by attempt 1", "#attempt-2")
    member.sees("Running on 16 GPUs", "#answer")


def find_out_why_it_waits(member):
    member.sees("16 GPUs", "#answer")
    member.sees("1st in the queue", "#answer")
    member.sees("Estimated start: in", "#answer")
    assert "transcribe" not in member.page.content()
    member.inspect()


def review_the_run(member, clock):
    clock.skip(minutes=1)
    member.sees("In all, for 2 attempts", "#waited")
    member.sees("None lost", "#held")
    member.sees("of the 16 GPUs that it holds", "#gpu-use")
    member.follow("More time")
    member.fill({"New time limit": "20h"}, "Raise the limit")
    member.sees("20", "#time-left")
    member.press("Cancel job")


def run_a_sweep(member):
    member.go("Sweeps", "Submit a sweep")
    tens = ", ".join(map(str, range(10)))
    member.fill({"Grid": f"LAYERS={tens}\nSEED={tens}", "At most at once": 2})
    member.fill({"Name": "search", "Image": IMAGE, "Tier": "experiment"})
    member.sees("100 jobs, at most 2 at once", "#forecast")
    member.press("Submit sweep")
    member.reload_until("2 running", "#answer")
    member.sees("98 are held", "#answer")
    member.press("Cancel sweep")
    member.reload_until("100 of 100 jobs are over", "#answer")
    member.press("Rerun 100 unsuccessful")
    member.sees("98 are held", "#answer")


def debug_a_failure(member, clock):
    member.go("Jobs", "Submit a job")
    crash = "SIMULATED_RUNTIME=5m\nSIMULATED_EXIT_CODE=3\nSIMULATED_FAILING_WORKER=1"
    member.fill({"Name": "evaluate", "Image": IMAGE, "Workers": 2, "Environment": crash}, "Submit job")
    member.reload_until("Running", "#answer")
    clock.skip(minutes=6)
    member.sees_notification("evaluate")
    member.press(re.compile("evaluate"))
    member.sees("Worker 1 failed first", "#failure")
    member.sees("with exit code 3", "#failure")
    member.sees("Most likely the program", "#failure")
    member.inspect()
    last_line = member.read("#failure pre").splitlines()[-1]
    member.follow("Its log")
    member.sees(last_line, "#logs")
    member.follow("evaluate", "Clone and fix")
    member.fill({"Environment": "SIMULATED_RUNTIME=1s"}, "Submit job")
    member.reload_until("Every worker finished", "#answer")


def test_a_leads_week(site):
    admin, clock = site.sign_in("admin"), site.clock
    lead, heavy = site.add_user(admin, "lena"), site.add_user(admin, "hal")
    heavy.submit("grid", workers=2, gpus=8, tier="experiment")
    heavy.open(heavy.submit("ablation", gpus=8, tier="experiment"))
    heavy.reload_until("Running", "#answer")
    urgent = lead.submit("urgent", gpus=8, tier="experiment")
    read_the_position(lead)
    ask_for_deadline_quota(lead, admin, clock)
    handle_the_expiry(lead, clock)
    reorder_the_work(lead, heavy, urgent, clock)
    rein_in_a_heavy_user(lead, heavy)
    manage_people(lead, heavy, clock)
    track_spend(lead)
    make_the_case_for_more(lead, admin)


def position(person, table, row, columns=("Guaranteed", "Used", "Borrowed", "Waiting")):
    cells = person.cells(table, row)
    return [cells[column].split()[0] for column in columns]


def read_the_position(lead):
    lead.go("Teams", "robots")
    assert position(lead, "#quotas", "a100") == ["8", "24", "16", "8"]
    assert position(lead, "#people", "hal") == ["8", "24", "16", "–"]
    assert position(lead, "#people", "lena") == ["–", "–", "–", "8"]
    lead.sees("grid", "#exposed")


def ask_for_deadline_quota(lead, admin, clock):
    lead.follow("Ask for quota")
    lead.fill({"Pool": "a100", "More guaranteed GPUs": 8, "Reason": "A paper is due."})
    lead.fill({"From (UTC)": clock.after(hours=1), "Until (UTC)": clock.after(hours=73)}, "Send request")
    lead.sees("Pending", "h1")
    admin.go("Requests", "+8 GPUs in a100")
    admin.press("Approve")
    admin.open("about:blank")
    lead.reload_until("Approved by admin", "#decision")
    lead.sees("Guaranteed 8", "#quota-usage")
    clock.skip(hours=1)
    lead.reload_until("Guaranteed 16", "#quota-usage")
    lead.reload_until("Applied", "#quota-usage")


def handle_the_expiry(lead, clock):
    request = lead.page.url
    clock.skip(hours=60)
    lead.sees_notification("ends in")
    lead.go("Teams", "robots", "See what that exposes")
    lead.sees("2 jobs will be exposed to reclaim")
    lead.inspect()
    lead.follow("Renew")
    lead.fill({"Reason": "The deadline has moved."}, "Send request")
    lead.sees("of the renewal of", "#progress")
    lead.press("Withdraw")
    clock.skip(hours=13)
    lead.open(request)
    lead.sees("Guaranteed 8", "#quota-usage")
    lead.sees("Expired", "#progress")


def reorder_the_work(lead, heavy, urgent, clock):
    lead.go("Teams", "robots", "Queue", "Reorder")
    lead.fill({"Tier": "training"})
    lead.sees("ablation hal 8", "#preview")
    lead.inspect()
    lead.press("Confirm")
    lead.open(urgent)
    lead.reload_until("Running on 8 GPUs", "#answer", lambda: clock.skip(minutes=3))
    heavy.sees_notification("ablation")


def rein_in_a_heavy_user(lead, heavy):
    lead.go("Teams", "robots", "Set cap for hal")
    lead.fill({"Most GPUs at once": 16}, "Save cap")
    lead.go("Teams", "robots")
    assert position(lead, "#people", "hal", ["Used", "Waiting", "Cap"]) == ["16", "8", "16"]
    heavy.go("Jobs", "ablation")
    heavy.sees("16", "#answer")
    lead.follow("hal", within="#people")
    lead.enter(lead.page.get_by_role("row", name="grid").get_by_role("checkbox"), True)
    lead.fill({"Note for their owners": "The paper comes first."}, "Cancel chosen jobs")
    heavy.go("Jobs", "grid")
    heavy.sees("The paper comes first.")


def manage_people(lead, leaver, clock):
    lead.go("Teams", "robots", "People", "Add member")
    lead.fill({"Username": "nia", "Role": "member"}, "Save member")
    lead.follow("Change the role of hal")
    lead.fill({"Role": "lead"}, "Save member")
    assert [lead.cells("#members", name)["Role"] for name in ("nia", "hal")] == ["Member", "Lead"]
    leaver.go("Teams", "robots", "People", "New token")
    leaver.fill({"Name": "nightly"}, "Create token")
    token = {"Authorization": f"Bearer {leaver.read('#secret')}"}
    leaver.inspect()
    assert leaver.page.request.get("/api/v1/jobs/", headers=token).status == 200

    lead.follow("Remove hal")
    lead.fill({"Cancel their jobs": True, "Revoke the service tokens that they made": True}, "Remove")
    assert leaver.page.request.get("/api/v1/jobs/", headers=token).status == 401
    leaver.go("Overview")
    leaver.sees("You are in no team yet")
    lead.go("Jobs", "ablation")
    lead.reload_until("Cancelled", "#job-head", lambda: clock.skip(minutes=3))


def track_spend(lead):
    lead.go("Teams", "robots", "Budget and grants")
    lead.sees("of 5,000 GPU-hours are left", "#burn-down-a100")
    lead.follow("Who spent it")
    lead.follow("Person", within="#breakdown")
    shown, (first, second) = lead.cells("#breakdown", "hal"), lead.download_csv()
    assert (first["person"], second["person"]) == ("hal", "lena")
    for column in ("Guaranteed", "Borrowed"):
        assert float(first[f"{column.lower()}_gpu_hours"]) == pytest.approx(float(shown[column].replace(",", "")), 0.01)
    lead.follow("Pool", within="#breakdown")
    assert lead.cells("#breakdown", "a100")["Share"] == "100.0%"
    lead.sees("Work lost to stops", "#stops")


def make_the_case_for_more(lead, admin):
    lead.submit("next", workers=3, gpus=8, tier="experiment")
    lead.go("Queue waits")
    lead.sees("Still waiting to start 1")
    lead.follow("Size", within="#breakdown")
    assert lead.cells("#breakdown", "9 to 32 GPUs")["Still waiting"] == "1"
    assert lead.cells("#breakdown", "2 to 8 GPUs")["95th percentile"].startswith("3 d")
    lead.filter_by("Team or department", "robots")
    lead.follow("Ask for quota with these figures")
    lead.fill({"Pool": "a100", "More guaranteed GPUs": 8}, "Send request")
    admin.open(lead.page.url)
    admin.sees("95th percentile", "#request-details")
    admin.sees("lost", "#request-details")


def test_roles_are_added_and_removed_in_the_job_form_and_the_dry_run_follows(site):
    admin = site.sign_in("admin", viewport=PHONE)
    admin.open("/jobs/new/?tenant=speech")
    admin.unfold("Roles")
    for index, (name, gpus) in enumerate((("trainer", 8), ("spare", 2), ("head", 0))):
        if index:
            admin.page.get_by_role("button", name="Add a role").click()
        admin.page.get_by_label("Name of the role").last.fill(name)
        admin.page.get_by_label("GPUs of the role").last.fill(str(gpus))
    admin.sees("Charged 10 GPUs", "#forecast")
    admin.page.get_by_role("button", name="Remove the role").nth(1).click()
    admin.sees("trainer: 1 × 8 GPUs head: 1 without GPUs Charged 8 GPUs", "#forecast")
    admin.inspect()


def test_a_list_filters_and_refreshes_without_losing_its_place(site):
    reader, submitter = site.sign_in("admin", viewport=PHONE), site.sign_in("admin")
    submitter.submit("trial-a", tenant="labels")
    submitter.submit("other", tenant="labels")
    reader.go("Jobs")
    reader.fill({"Search": "trial"})
    reader.page.wait_for_url("**/jobs/?q=trial")
    reader.page.get_by_role("link", name="trial-a").focus()
    submitter.submit("trial-b", tenant="labels")
    reader.sees("trial-b")
    assert "trial-a" in reader.read(":focus")
    assert "other" not in reader.read("#live")
    reader.watch()
    reader.page.context.clear_cookies()

    submitter.page.set_viewport_size(PHONE)
    submitter.open("/admin/clusters/lab/edit/")
    submitter.page.get_by_role("button", name="Add a row").first.click()
    for key in ("L", "4", "Tab", "2"):
        submitter.page.keyboard.press(key)
    submitter.press("Save")
    submitter.reload_until("L4 in lab", "#pools")

    reader.page.wait_for_url("**/accounts/login/?next=/jobs/*")
