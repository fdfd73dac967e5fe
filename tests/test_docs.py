"""The manual agrees with the code: its links resolve, its reference is current, and its examples are accepted."""

import io
import re

import pytest
from rest_framework import serializers

from docs.generate import render_field_table, render_pages
from portal.cli.client.job_file import JobInput
from scheduling.actions.jobs.drafts import draft_job
from tenants.actions.platform_file import MAX_BYTES, apply_platform
from tenants.actor import COMMAND_LINE
from tenants.formats.documents import read_document
from tenants.models import Pool
from tests.support.external import ROOT

DOCS = ROOT / "docs"
PAGES = {path: path.read_text() for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *DOCS.rglob("*.md")]}
VARIABLE = r"\b(?:FAIRWAY_[A-Z_]*[A-Z]|DATABASE_URL|REDIS_URL)\b(?!_)"


def read_source(*folders, pattern="*.py"):
    return "\n".join(path.read_text() for folder in folders for path in (ROOT / folder).rglob(pattern))


def strip_code_blocks(text):
    return re.sub(r"(?s)```.*?```", "", text)


def list_anchors(text):
    titles = re.findall(r"(?m)^#+ (.*)", strip_code_blocks(text))
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def list_links(page):
    """Returns the file and the anchor of each of the page's relative links."""
    found = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", strip_code_blocks(PAGES[page]))
    return [((page.parent / target).resolve() if target else page, anchor) for target, anchor in found]


def list_yaml_examples(*names):
    return [block for name in names for block in re.findall(r"(?s)```yaml\n(.*?)```", PAGES[DOCS / name])]


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_anchors_resolve(page):
    for target, anchor in list_links(page):
        assert target.exists(), target
        assert not anchor or anchor in list_anchors(PAGES[target]), (target, anchor)


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    assert set(DOCS.rglob("*.md")) - {target for target, _ in list_links(index)} == {index}


def test_pages_that_the_code_names_exist():
    code = read_source("portal", "tenants", "scheduling", "tests") + read_source("templates", pattern="*.html")
    code += read_source("deploy", pattern="*.yaml") + read_source("deploy", pattern="*.tpl")
    assert {name for name in re.findall(r"\bdocs/[\w/-]+\.md", code) if not (ROOT / name).exists()} == set()


def test_source_paths_that_the_manual_names_exist():
    paths = set(re.findall(r"`((?:portal|tenants|scheduling|tests|deploy|docs)/[\w./]*)`", "\n".join(PAGES.values())))
    assert paths
    assert {path for path in paths if not (ROOT / path).exists()} == set()


def test_the_generated_reference_is_current():
    stale = [page.name for page, text in render_pages().items() if text != PAGES[page]]
    assert stale == [], "Run `make docs`."


def test_the_generator_refuses_an_undescribed_field_and_a_description_of_no_field():
    class Spec(serializers.Serializer):
        colour = serializers.CharField()

    assert "| `colour` | text | Its colour. Required. |" in render_field_table(Spec().fields, {"colour": "Its colour."})
    with pytest.raises(ValueError, match="colour needs a help_text"):
        render_field_table(Spec().fields, {})
    with pytest.raises(ValueError, match="do not exist: size"):
        render_field_table(Spec().fields, {"colour": "Its colour.", "size": "Its size."})


def test_every_setting_is_documented_and_every_documented_variable_is_read():
    portal = read_source("portal")
    read = {name for quoted in re.findall(r'"\w+"', portal) for name in re.findall(VARIABLE, quoted)}
    read |= {f"FAIRWAY_{name}" for name in re.findall(r'\bread\("([A-Z_]+)"\)', portal)}  # the mail server's
    documented = set(re.findall(VARIABLE, "\n".join(PAGES.values())))
    elsewhere = read_source("scheduling", "tests") + "".join(
        (ROOT / name).read_text() for name in (".ci/run", "deploy/compose.yaml")
    )
    assert read - documented == set()
    assert documented - read - set(re.findall(VARIABLE, elsewhere)) == set()


def test_every_conflict_code_is_in_the_api_reference():
    codes = set(re.findall(r'\bConflict\(\s*"(\w+)"', read_source("tenants", "scheduling", "portal/notifications")))
    assert codes
    assert {code for code in codes if f"`{code}`" not in PAGES[DOCS / "reference/api.md"]} == set()


def test_the_example_platform_files_and_jobs_are_accepted(db):
    # Each later file of the admin's guide changes the platform that the first declares.
    [platform, *changes] = list_yaml_examples("admin-guide/quotas.md", "admin-guide/sign-in.md")
    platform = platform.replace("gpus: 8,", "gpus: 8, labels: {karpenter.sh/capacity-type: reserved},")
    jobs = list_yaml_examples("quickstart.md", "user-guide/jobs.md", "user-guide/manifests.md")
    jobs += list_yaml_examples("user-guide/checkpoints.md")[:1]

    for text in [platform, *changes, *list_yaml_examples("admin-guide/operations.md")]:
        apply_platform(read_document(text.encode(), max_bytes=MAX_BYTES).data, actor=COMMAND_LINE)
    assert Pool.objects.count() == 2

    for text in jobs:
        written, file = JobInput(), io.BytesIO(text.encode())
        file.name = "job.yaml"
        written.read(file)
        assert draft_job(written.values | {"tenant": "vision"}, actor=COMMAND_LINE).name in text
