"""Builds a layout's configs for NVIDIA's mig-parted and device plugin.

Entries are changed in place in mig-parted's file, so the rest of its text stays as the admin wrote it.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from math import inf
from typing import Any

import yaml

from scheduling.manifests.names import PREFIX
from scheduling.manifests.serialization import as_yaml, from_yaml
from scheduling.pods import Manifest
from tenants.hardware.accelerators import GPU_RESOURCE
from tenants.hardware.mig_layouts import Layout, Mix

# An admin creates these two ConfigMaps in the GPU Operator's namespace. Fairway writes only its own entries in them.
MIG_MAP, PLUGIN_MAP = "fairway-mig-layouts", "fairway-device-plugin"
MIG_FILE = "config.yaml"

MIG_CONFIG, MIG_STATE = "nvidia.com/mig.config", "nvidia.com/mig.config.state"
MIG_CAPABLE = "nvidia.com/mig.capable"
PLUGIN_CONFIG = "nvidia.com/device-plugin.config"
ALL_DISABLED = "all-disabled"  # what the Operator labels a new node with
CORDONED_BY = PREFIX + "cordoned-by"  # an annotation on a Node
CONFIGS = "mig-configs"


def config_prefix(owner: str) -> str:
    """Returns how the names of this portal's configs begin."""
    return f"fairway-{owner[:8]}-"


def mig_entry(layout: Layout) -> list[Manifest]:
    """Returns a layout's mig-parted config. It names every GPU, since mig-parted leaves an unnamed one as it is."""
    if not layout.has_mig:
        return [{"devices": "all", "mig-enabled": False}]
    cards: dict[Mix, list[int]] = defaultdict(list)
    for index, mix in enumerate(layout.mixes):
        cards[mix].append(index)
    return [
        {"devices": indices, "mig-enabled": bool(mix), **({"mig-devices": dict(Counter(mix))} if mix else {})}
        for mix, indices in cards.items()
    ]


def plugin_entry(layout: Layout) -> Manifest:
    """Returns a layout's device plugin config.

    Time slices are renamed, so that a job that asks for a whole GPU never gets one.
    """
    entry: Manifest = {"version": "v1", "flags": {"migStrategy": "mixed"}}
    if layout.replicas:
        resources = [{"name": GPU_RESOURCE, "replicas": layout.replicas}]
        entry["sharing"] = {
            "timeSlicing": {"renameByDefault": True, "failRequestsGreaterThanOne": True, "resources": resources}
        }
    return entry


def with_configs(text: str, configs: Mapping[str, Any]) -> str:
    """Returns the file with exactly these configs. The lines of those that it has already, and comments, are kept.

    A file that cannot be edited by whole lines, such as one in JSON, is written afresh.
    """
    desired = {"version": "v1", **(from_yaml(text) or {}), CONFIGS: dict(configs)}
    with suppress(yaml.YAMLError, LookupError):
        if from_yaml(edited := _edited(text, configs)) == desired:
            return edited
    return as_yaml(desired)


def _edited(text: str, configs: Mapping[str, Any]) -> str:
    """Returns the text without the removed or changed configs, and with each new one as a line above the first."""
    root, lines = yaml.compose(text, yaml.SafeLoader), text.splitlines(keepends=True)
    entries = {key.value: value.value for key, value in (root.value if root else ())}[CONFIGS]
    first, present = entries[0][0].start_mark, from_yaml(text)[CONFIGS]
    for key, value in reversed(entries):
        if key.value not in configs or configs[key.value] != present.get(key.value):
            del lines[key.start_mark.line : _last_line(value) + 1]
    lines[first.line : first.line] = [
        f"{' ' * first.column}{name}: {yaml.safe_dump(entry, default_flow_style=True, sort_keys=False, width=inf)}"
        for name, entry in configs.items()
        if present.get(name) != entry
    ]
    return "".join(lines)


def _last_line(node: yaml.Node) -> int:
    """Returns the last line of a YAML node.

    A block's own end lies after the comments that follow it, which belong to the next entry.
    """
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        return _last_line(node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1])
    return int(node.end_mark.line)
