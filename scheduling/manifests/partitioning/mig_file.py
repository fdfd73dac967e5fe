"""Changes entries in mig-parted's config file, and leaves the rest of its text as the admin wrote it."""

from collections.abc import Mapping
from contextlib import suppress
from math import inf
from typing import Any

import yaml

from scheduling.manifests.serialization import as_yaml, from_yaml

CONFIGS = "mig-configs"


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
