"""Rules for the imports between the suite's own modules."""

import ast

import pytest

from tests.support.external import ROOT


@pytest.fixture(scope="module")
def imports():
    """Each import of something under `tests`, as the importer's path and the dotted name."""
    found = []
    for path in (ROOT / "tests").rglob("*.py"):
        if path.parent.name == "scripts":  # the last release runs these, with its own modules
            continue
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                found += [(path.relative_to(ROOT).as_posix(), prefix + alias.name) for alias in node.names]
    found = [(path, name) for path, name in found if name.startswith("tests.")]
    assert found
    return found


def test_nothing_imports_a_test_module_or_a_conftest(imports):
    assert [(path, name) for path, name in imports if ".test_" in name or ".conftest" in name] == []


def test_support_imports_no_other_part_of_the_suite(imports):
    from_support = [(path, name) for path, name in imports if path.startswith("tests/support/")]
    assert [(path, name) for path, name in from_support if not name.startswith("tests.support.")] == []
