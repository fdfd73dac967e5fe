"""`fairway admin`, run in this process. test_serve.py runs it as a real process."""

import subprocess
import sys

import pytest
from click.testing import CliRunner

from portal.cli.admin.commands import ROLES, SCOPES
from portal.cli.main import main
from scheduling.actions.jobs.submit import submit_job
from tenants.access import actor_for_token
from tenants.actor import Role, Scope
from tenants.models import Tenant

RAISE_VISION = "tenants:\n- name: vision\n  quotas:\n    h100: {guaranteed: 12, limit: null}\n- name: robots\n"


def test_apply_prints_what_changed(admin):
    *lines, summary = admin("apply", "-", stdin=RAISE_VISION).stdout.splitlines()

    # The fields are sorted here because PostgreSQL's jsonb does not keep the order of keys.
    assert [(what, sorted(fields.split(", "))) for what, fields in (line.split(": ") for line in lines)] == [
        ("quota.update vision in h100", ["guaranteed 8 -> 12", "limit 32 -> null"]),
        (
            "tenant.create robots",
            [
                "default_cpu 1",
                "default_memory 2Gi",
                "drain_protected 80",
                "kind team",
                "namespace team-robots",
                "pod_security baseline",
            ],
        ),
    ]
    assert summary == "2 changes made."
    assert admin("apply", "-", stdin=RAISE_VISION).stdout == "Nothing to change.\n"


def test_a_dry_run_changes_nothing(admin):
    assert admin("apply", "-", "--dry-run", stdin=RAISE_VISION).stdout.endswith("2 changes would be made.\n")
    assert not Tenant.objects.filter(name="robots").exists()


def test_a_dry_run_names_the_jobs_that_it_exposes_even_to_a_team_that_is_new(admin, world):
    job = world.submit()
    world.run_for(2)
    file = """
        clusters: [{name: annex, backend: simulated, fleet: [{model: H100-80GB, nodes: 1}]}]
        pools: [{name: spare, cluster: annex, model: H100-80GB}]
        tenants:
        - {name: vision, quotas: {h100: {guaranteed: 0}}}
        - {name: robots, quotas: {h100: {guaranteed: 8}, spare: {guaranteed: 8}}}
    """
    lines = admin("apply", "-", "--dry-run", stdin=file).stdout.splitlines()
    assert lines[-2] == f"exposes job {job.pk} (train) of vision to reclaim: 8 GPUs in h100, likely"
    assert world.tenant("vision").quotas.get().guaranteed == 8


def test_each_problem_has_its_file_line_field_and_cause(admin, tmp_path):
    (tmp_path / "platform.yaml").write_text("tiers:\n- name: ci\n  priority: high\n  grace: soon\n")
    done = admin("apply", "platform.yaml")

    assert (done.exit_code, done.stdout) == (1, "")
    assert done.stderr.splitlines() == [
        "platform.yaml:3: tiers.0.priority: A valid integer is required.",
        "platform.yaml:4: tiers.0.grace: 'soon' is not a duration. "
        "Write it like 90 min, 12h, 2 days, 1 week or 1:30:00.",
        "Error: Nothing was changed.",
    ]


@pytest.mark.parametrize(("content", "cause"), [("a: [", "Line 2"), ("- a", "dictionary"), ("", "empty")])
def test_a_file_that_is_not_a_platform_file_is_refused(admin, content, cause):
    done = admin("apply", "-", stdin=content)
    assert done.exit_code == 1
    assert cause in done.stderr


def test_an_export_can_be_applied(admin):
    assert admin("apply", "-", stdin=admin("export").stdout).stdout == "Nothing to change.\n"


def test_token_prints_a_working_token_and_nothing_else(admin, world):
    def actor(*args):
        return actor_for_token(admin("token", *args).output.removesuffix("\n"))

    vision = world.tenant("vision").pk
    assert actor("--tenant", "vision").roles == {vision: Role.MEMBER}
    assert actor("--tenant", "vision", "--role", "lead").roles == {vision: Role.LEAD}
    assert actor("--user", "admin").is_admin
    assert (list(ROLES), list(SCOPES)) == (Role.values, Scope.values)

    old = admin("token", "--tenant", "vision", "--scope", "read", "--highest-tier", "experiment").output.strip()
    new = actor("--rotate", old[:15], "--overlap", "0s")
    assert (new.scopes, new.highest_tier.name, actor_for_token(old)) == (("read",), "experiment", None)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ([], "either --tenant or --user"),
        (["--tenant", "vision", "--user", "lead"], "either --tenant or --user"),
        (["--user", "lead", "--role", "viewer"], "--role goes with --tenant"),
        (["--tenant", "nobody"], "no tenant named 'nobody'"),
        (["--user", "nobody"], "no person named 'nobody'"),
        (["--user", "lead", "--expires-in", "soon"], "not a duration"),
    ],
)
def test_a_token_that_cannot_be_made_prints_only_the_cause(admin, args, cause):
    done = admin("token", *args)
    assert (bool(done.exit_code), done.stdout) == (True, "")
    assert cause in done.stderr


def test_user_prints_a_password_and_changes_rights_only_when_told(admin, world):
    for args, is_admin in (([], False), (["--admin"], True), ([], True), (["--no-admin"], False)):
        password = admin("user", "ann", *args).output.removesuffix("\n")
        assert world.user("ann").check_password(password)
        assert world.user("ann").is_superuser == is_admin


def test_the_command_itself_loads_no_django():
    probe = "import sys, portal.cli.main; print(sorted({'django', 'celery'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True) == "[]\n"


def test_trace_exports_a_history_that_simulate_replays(admin, world, tmp_path):
    assert "No job has run" in admin("trace", "--out", "history").stderr
    assert "The clusters are: lab" in admin("trace", "--out", "history", "--cluster", "other").stderr
    submit_job({"name": "train", "image": "train:1", "gpus": 8}, actor=world.actor("member"))
    world.cycle(times=2)
    world.clock.advance(minutes=10)

    assert admin("trace", "--out", "history").stdout == "Wrote 1 job of simulated lab to history.\n"
    assert "1 of 1 jobs ran" in CliRunner().invoke(main, ["simulate", "history", "--out", "replay"]).stdout
