"""What the manual must keep in step with the code."""

import re

from tests.support.outside import ROOT

PAGES = {path: path.read_text() for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]}
VARIABLE = r"\b(?:FAIRWAY_[A-Z_]*[A-Z]|DATABASE_URL|REDIS_URL)\b"


def source(*packages):
    return "\n".join(path.read_text() for package in packages for path in (ROOT / package).rglob("*.py"))


def anchors(text):
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", text)}


def test_each_link_leads_somewhere_and_the_readme_lists_each_page():
    for path, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            found = (path.parent / target).resolve() if target else path
            assert found.exists(), (path.name, target)
            assert not anchor or anchor in anchors(PAGES[found]), (path.name, target, anchor)
    assert [path.name for path in PAGES if f"(docs/{path.name})" not in PAGES[ROOT / "README.md"]] == ["README.md"]


def test_each_setting_is_documented_and_each_that_is_documented_is_read():
    portal = source("portal")
    read = {name for quoted in re.findall(r'"\w+"', portal) for name in re.findall(VARIABLE, quoted)}
    read |= {f"FAIRWAY_{name}" for name in re.findall(r'\bread\("([A-Z_]+)"\)', portal)}  # the mail server's
    documented = set(re.findall(VARIABLE, "\n".join(PAGES.values())))
    elsewhere = source("scheduling", "tests") + "".join(
        (ROOT / name).read_text() for name in (".ci/run", "deploy/compose.yaml")
    )
    assert read - documented == set()
    assert documented - read - set(re.findall(VARIABLE, elsewhere)) == set()


def test_each_conflict_is_among_the_apis_codes():
    codes = set(re.findall(r'\bConflict\(\s*"(\w+)"', source("tenants", "scheduling", "portal/notifications")))
    assert {code for code in codes if f"`{code}`" not in PAGES[ROOT / "docs/api.md"]} == set()
