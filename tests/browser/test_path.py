"""From an empty portal to a reclaim and its charts, by clicking alone."""

import re

SAVES_ON_NOTICE = {"Claim": "checkpoints", "Path": "/ckpt", "Checkpoint folder": "/ckpt", "Saves on notice": True}
IMAGE = {"Image": "registry.example.com/train:1"}


def test_the_whole_path(portal, sign_in):
    admin = sign_in("admin", portal.admin("user", "admin", "--admin"))
    set_up_the_platform(admin)
    lead, member, owner = (sign_in(name, issue_password(admin, name)) for name in ("lena", "mo", "sam"))
    ask_and_decide(lead, admin)
    borrow_a_rack(member)
    reclaim(owner, member)
    resume(owner, member)
    read_the_charts(admin)


def set_up_the_platform(admin):
    """Two racks of two nodes of 8 GPUs, of which speech is guaranteed 24."""
    admin.follow("New cluster")
    admin.fill({"Name": "lab", "Model": "H100-80GB", "Nodes": 4, "Nodes per rack": 2}, "Create cluster")
    admin.sees("lab are simulated", "#simulated")
    admin.follow("H100-80GB in lab")
    admin.fill({"Name": "h100"}, "Create pool")
    admin.follow("New tier")
    admin.fill({"Name": "quick", "Priority": 300, "Minimum run": "0s"}, "Create tier")
    admin.sees("Healthy", "#cluster-lab")
    admin.go("Teams", "New team or department")
    admin.fill({"Name": "research", "Kind": "department"}, "Create")
    for team, guaranteed, people in (
        ("vision", 2, {"lena": "lead", "mo": "member"}),
        ("speech", 24, {"sam": "member"}),
    ):
        admin.go("Teams", "New team or department")
        admin.fill({"Name": team, "Department": "research"}, "Create")
        admin.follow("Set quota in h100")
        admin.fill({"Guaranteed GPUs": guaranteed}, "Save quota")
        for username, role in people.items():
            admin.follow("Add member")
            admin.fill({"Username": username, "Role": role}, "Save member")
        admin.sees("Applied", "#quota-h100")


def issue_password(admin, username):
    admin.go("People", "Add a person")
    admin.fill({"Username": username}, "Issue password")
    return admin.read("#secret")


def ask_and_decide(lead, admin):
    for gpus, decision, button, outcome in (
        (4, {}, "Approve", "Approved by admin"),
        (8, {"Guaranteed GPUs to add": 2, "Note": "Only two are left."}, "Approve", "+2 guaranteed"),
        (16, {"Note": "The pool is fully promised."}, "Refuse", "The pool is fully promised."),
    ):
        lead.go("Requests", "Ask for vision")
        lead.fill({"More guaranteed GPUs": gpus, "Reason": "A deadline."}, "Send request")
        admin.go("Overview", f"+{gpus} GPUs in h100")
        admin.fill(decision, button)
        lead.sees(outcome, "#decision")
    lead.sees("Guaranteed 8", "#standing")
    lead.sees("Applied", "#standing")
    lead.go("Audit log")
    lead.sees("guaranteed 2 → 6")
    lead.sees("guaranteed 6 → 8")


def borrow_a_rack(member):
    member.follow("Submit a job")
    member.fill({"Name": "finetune", "Workers": 2, "GPUs per worker": 8, "Tier": "quick", **IMAGE, **SAVES_ON_NOTICE})
    member.fill({"Environment": "SIMULATED_SAVE=6s"})
    member.sees("Borrows 8 GPUs", "#forecast")
    member.sees("It starts now", "#forecast")
    member.press("Submit job")
    member.sees("Running on 16 GPUs", "#answer")
    member.sees("2 nodes in 1 rack", "#attempt-1")


def reclaim(owner, member):
    owner.go("Jobs", "Submit a job")
    owner.fill({"Name": "transcribe", "Workers": 3, "GPUs per worker": 8, **IMAGE})
    owner.sees("It starts once others have stopped", "#forecast")
    owner.sees("a job of vision (16 GPUs)", "#forecast")
    owner.press("Submit job")
    member.sees("on notice.", "#events")
    member.sees("Preempted", "#attempt-1")
    member.sees("Why stopped Reclaim", "#attempt-1")
    member.sees("Stopped for a job of speech (24 GPUs) Work lost None", "#attempt-1")
    member.sees("1st in the queue", "#answer")
    assert "transcribe" not in member.page.content()
    owner.sees("Running on 24 GPUs", "#answer")


def resume(owner, member):
    checkpoint = member.read("#checkpoints code")
    owner.press("Cancel job")
    member.sees(f"Resumed from {checkpoint}, saved by attempt 1", "#attempt-2")
    member.sees("Running on 16 GPUs", "#answer")


def read_the_charts(admin):
    admin.go("Usage")
    admin.sees("vision · GPU-hours Guaranteed:")
    admin.sees("speech · GPU-hours Guaranteed:")
    assert hover_figure(admin, "vision", "Borrowed") > 0
    assert hover_figure(admin, "speech", "Borrowed") == 0
    admin.go("Queue waits")
    admin.sees("speech · Wait to start Median:")
    assert hover_figure(admin, "speech", "95th percentile") > 0
    admin.sees("after 1 stop")


def hover_figure(person, team, series):
    texts = person.page.locator(".chart-bars title").all_text_contents()
    [text] = [text for text in texts if text.startswith(team)]
    return float(re.search(rf"{series}: <?([\d.]+)", text)[1])
