"""A portal that a release stored opens whole, and gives every response that the release gave."""

import re
import shutil
from operator import itemgetter
from types import SimpleNamespace

import pytest
import yaml

from tests.support.data_folders import assert_database_intact
from tests.support.release import CURRENT, LAST_RELEASE, check_out, released_portal

SCHEMA, QUEUE = "/api/v1/schema/", "/api/v1/tenants/vision/queue/"
FIGURES = tuple(f"/api/v1/{start}" for start in ("usage/", "waits/", "fairness/", "jobs/", "sweeps/", "quotas/"))
# Fields that must still be there, but whose values may differ, by the end of their paths.
MAY_DIFFER = re.compile(
    "( detail| failure text"  # wording
    "| waiting (text|figures|estimated_start|estimate_is_rough)"  # worked out afresh by the engine
    "| lost_(gpu_)?seconds"  # the release said 0 of an attempt that failed or was cancelled
    "|starters/ body notebook (cpu|memory)"  # it now takes its GPU's share of the node
    "|(/me/|/me/tokens/.*|token of (admin|member)) .*expires_at"  # a personal token now has one
    ")$"
)


@pytest.fixture(scope="module", params=[pytest.param("first", marks=pytest.mark.slow), "last"])
def stored(request, tmp_path_factory):
    """A release's data folder, which tests must copy, with its answers and its platform file.

    The first release writes the history. The last one has the folder from an upgrade.
    """
    data = tmp_path_factory.mktemp("released")
    release = released_portal(data)
    questions = release.script("store_history", data)
    if request.param == "last":
        release = check_out(LAST_RELEASE, tmp_path_factory.mktemp("source"))
    answers, platform = release.script("ask", data, questions), yaml.safe_load(release.admin(data, "export"))
    return SimpleNamespace(release=release, data=data, questions=questions, answers=answers, platform=platform)


@pytest.fixture(scope="module")
def upgraded(stored, tmp_path_factory):
    data = shutil.copytree(stored.data, tmp_path_factory.mktemp("upgraded") / "data")
    return SimpleNamespace(data=data, answers=CURRENT.script("ask", data, stored.questions))


def losses(old, new, path=""):
    """Yields what `new` lacks of `old`, or has another value for. A map may have gained keys, and a CSV columns."""
    if path.endswith(" shares"):  # the release ordered equal gaps by their rounding errors
        old, new = (sorted(shares, key=itemgetter("tenant", "pool")) for shares in (old, new))
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key not in new:
                yield f"{path} {key} is gone"
            elif not MAY_DIFFER.search(f"{path} {key}"):
                yield from losses(value, new[key], f"{path} {key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from losses(*pair, f"{path} {index}")
    elif str(old).startswith("\ufeff") and old.count("\n") == str(new).count("\n"):
        lines = zip(old.splitlines(), new.splitlines(), strict=True)
        yield from (f"{path} has {now!r} for {then!r}" for then, now in lines if not f"{now},".startswith(f"{then},"))
    elif new != (pytest.approx(old, rel=1e-9) if isinstance(old, float) else old):
        yield f"{path} was {old!r:.300}, and is {new!r:.300}"


def lost_answers(stored, answers, starts=""):
    listed_held = any(place.get("stage") == "held" for place in stored.answers[QUEUE]["body"])
    if (queue := answers.get(QUEUE)) and not listed_held:  # the first release left out the jobs that a sweep holds
        answers = answers | {QUEUE: queue | {"body": [place for place in queue["body"] if place["stage"] != "held"]}}
    old = {asked: answer for asked, answer in stored.answers.items() if asked.startswith(starts) and asked != SCHEMA}
    return list(losses(old, answers))


def described(schema):
    """Returns all that an OpenAPI schema offers, and all that it requires of a caller, as two sets of paths."""
    offered, required = set(), set()

    def walk(part, path, seen=()):
        if (reference := part.get("$ref")) and reference not in seen:
            walk(schema["components"]["schemas"][reference.rpartition("/")[2]], path, (*seen, reference))
        offered.update((*path, f"= {value}") for value in part.get("enum", ()))
        offered.update([(*path, f"is {part['type']}")] if "type" in part else ())
        required.update((*path, name) for name in part.get("required", ()) if path[2] == "request")
        for name, field in part.get("properties", {}).items():
            offered.add((*path, name))
            walk(field, (*path, name), seen)
        for inner in (*part.get("allOf", ()), *part.get("oneOf", ()), *part.get("anyOf", ()), part.get("items")):
            if inner:
                walk(inner, path, seen)

    for route, methods in schema["paths"].items():
        for method, operation in methods.items():
            for parameter in operation.get("parameters", ()):
                offered.add(path := (route, method, parameter["in"], parameter["name"]))
                required.update([path] if parameter.get("required") else ())
            for part, body in {"request": operation.get("requestBody", {}), **operation["responses"]}.items():
                offered.add((route, method, part))
                for content in body.get("content", {}).values():
                    walk(content["schema"], (route, method, part))
    return offered, required


def test_the_stored_portal_has_archived_deleted_preempted_and_live_jobs(stored):
    holds, answers = stored.questions["holds"], stored.answers
    assert holds["volumes"] >= 3
    assert holds["deleted"] == 6
    assert holds["preempted"] >= 1
    assert {"waiting", "running", "succeeded", "failed", "cancelled"} <= set(holds["states"])
    assert answers["a repeated submission"]["status"] == 200
    refused = [asked for asked, answer in answers.items() if answer["status"] >= 400]
    assert [asked for asked in refused if not re.search("nowhere|/sso/|me/tokens/", asked)] == []


def test_every_page_opens_and_every_route_gives_the_same_fields_and_figures(stored, upgraded):
    assert lost_answers(stored, upgraded.answers) == []
    assert_database_intact(upgraded.data)


def test_the_schema_offers_all_that_it_did_and_requires_nothing_more(stored, upgraded):
    offered, required = described(stored.answers[SCHEMA]["body"])
    still_offered, now_required = described(upgraded.answers[SCHEMA]["body"])

    assert ("/api/v1/jobs/", "post", "request", "checkpoint", "on_notice") in offered
    assert sorted(offered - still_offered) == []
    assert sorted(path for path in now_required - required if path[:-1] in offered) == []


def test_the_platform_is_exported_as_it_was_and_the_old_file_still_applies(stored, upgraded, tmp_path):
    data, file = shutil.copytree(upgraded.data, tmp_path / "data"), tmp_path / "platform.yaml"
    file.write_text(yaml.safe_dump(stored.platform))

    exported = yaml.safe_load(CURRENT.admin(data, "export"))
    CURRENT.admin(data, "apply", file)

    assert list(losses(stored.platform, exported)) == []
    assert yaml.safe_load(CURRENT.admin(data, "export")) == exported


def test_a_backup_by_the_release_restores_with_the_same_figures(stored, tmp_path):
    stored.release.admin(stored.data, "backup", tmp_path / "backup.zip")

    CURRENT.admin(tmp_path / "data", "restore", tmp_path / "backup.zip")

    questions = {**stored.questions, "paths": [path for path in stored.questions["paths"] if path.startswith(FIGURES)]}
    assert lost_answers(stored, CURRENT.script("ask", tmp_path / "data", questions), FIGURES) == []


@pytest.mark.slow
def test_a_portal_on_postgresql_is_migrated_with_the_same_answers(stored, new_database, tmp_path):
    data, url = shutil.copytree(stored.data, tmp_path / "data"), new_database()
    stored.release.admin(data, "move-to-postgres", DATABASE_URL=url)
    before = SimpleNamespace(answers=stored.release.script("ask", data, stored.questions, DATABASE_URL=url))

    assert lost_answers(before, CURRENT.script("ask", data, stored.questions, DATABASE_URL=url)) == []
