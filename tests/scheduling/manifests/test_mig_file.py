"""An admin's text in mig-parted's config file survives Fairway's edits."""

import json

import pytest
import yaml

from scheduling.manifests.partitioning import with_configs

NEW = [{"devices": [0, 1], "mig-enabled": True, "mig-devices": {"1g.10gb": 7}}]
ABOVE = """# Ask the platform team first.
version: v1
mig-configs:
  # For inference
"""
OLD = """  fairway-lab-old:
  - devices: [0]
    mig-enabled: true
    mig-devices:
      7g.80gb: 1
"""
BELOW = """  # Rack 4 only: see the ticket
  theirs:
    - devices: all  # even the spare
      mig-enabled: false
"""
THEIRS = yaml.safe_load(BELOW)


def test_only_fairways_lines_change():
    edited = with_configs(ABOVE + OLD + BELOW, THEIRS | {"fairway-lab-new": NEW})
    assert yaml.safe_load(edited)["mig-configs"] == THEIRS | {"fairway-lab-new": NEW}
    assert with_configs(edited, THEIRS) == ABOVE + BELOW


@pytest.mark.parametrize("text", ["", "version: v1\n", "mig-configs:\n", json.dumps({"mig-configs": THEIRS}, indent=2)])
def test_a_file_that_cannot_be_edited_by_line_is_rewritten(text):
    configs = THEIRS | {"fairway-lab-new": NEW}
    assert yaml.safe_load(with_configs(text, configs)) == {"version": "v1", "mig-configs": configs}
