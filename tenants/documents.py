"""Reads YAML or JSON, keeping each value as it was typed and the line that it came from."""

import json
import re
from dataclasses import dataclass, field
from typing import Any, NoReturn

import yaml

from tenants.errors import Refusal
from tenants.text import decode

DEEPEST = 32
NULL_TAG, MERGE_TAG = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"
ESCAPES = re.compile(r"\\\\|(\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})")  # a backslash, or a pair
# Of a syntax error, whose own message often points somewhere else.
LIKELY_CAUSES = {
    r"^ *\t": "Indent with spaces, not tabs.",
    r"(^ *|[:-])\xa0": "The file has no-break spaces, as text copied from a web page does: make them plain ones.",
    r"^```": "Remove the ``` lines around it.",
    r"^ *(//|/\*)": "Comments begin with #.",
}


@dataclass
class Document:
    """Scalars stay text, so `010` and `no` reach the field that knows what they mean."""

    data: Any = None
    lines: dict[str, int] = field(default_factory=dict)  # by dotted path

    def line_of(self, path: str) -> int | None:
        """The line of this value or, if it is missing, of the nearest thing around it."""
        while path and path not in self.lines:
            path = path.rpartition(".")[0]
        return self.lines.get(path)

    def place(self, file_name: str, path: str) -> str:
        """Such as `job.yaml:14`, which editors and CI logs turn into a link."""
        line = self.line_of(path) if path else None
        return f"{file_name}:{line}" if line else file_name


def read_document(content: bytes, *, most_bytes: int) -> Document:
    if len(content) > most_bytes:
        raise Refusal("too_large", f"The file is larger than the limit of {most_bytes // 2**20} MiB.")
    try:
        text = decode(content)
    except ValueError as fault:
        raise Refusal("unreadable", str(fault)) from None
    if text.lstrip().startswith("{"):
        text = _json_as_yaml(text)
    try:
        _check_depth(text)
        roots = [root for root in yaml.compose_all(text, Loader=_loader()) if root.tag != NULL_TAG]
    except yaml.MarkedYAMLError as fault:
        if "nesting depth" in str(fault.problem):  # libyaml looks ahead, and may meet its own limit first
            _refuse_depth(fault.problem_mark)
        hints = [hint for pattern, hint in LIKELY_CAUSES.items() if re.search(pattern, text, re.MULTILINE)]
        _refuse(fault.problem_mark, " ".join([f"{fault.problem}.", *hints]))
    except yaml.YAMLError as fault:
        raise Refusal("unreadable", f"This is not YAML or JSON: {str(fault).splitlines()[0]}.") from None
    if not roots:
        raise Refusal("unreadable", "The file is empty.")
    if len(roots) > 1:
        _refuse(roots[1].start_mark, "a second document begins. Put everything in one.")
    document = Document()
    document.data = _Builder(document.lines, most_bytes).build(roots[0], "", 1)
    return document


def write_document(data: Any) -> str:
    """YAML that `read_document` reads back."""
    plain = json.loads(json.dumps(data))  # YAML would tag subclasses of dict and str, and alias repeated values
    return yaml.dump(plain, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        """Only double quotes keep every kind of line break as it is."""
        return self.represent_scalar("tag:yaml.org,2002:str", data, style=None if data.isprintable() else '"')


_Dumper.add_representer(str, _Dumper.represent_str)


def _json_as_yaml(text: str) -> str:
    """JSON is YAML, except that it may be indented with tabs and may escape one character as a surrogate pair."""
    return ESCAPES.sub(lambda found: json.loads(f'"{found[1]}"') if found[1] else found[0], text.replace("\t", " "))


def _loader() -> Any:
    return getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def _refuse(mark: Any, problem: str, code: str = "unreadable") -> NoReturn:
    raise Refusal(code, f"Line {mark.line + 1}: {problem}")


def _refuse_depth(mark: Any) -> NoReturn:
    _refuse(mark, f"nesting is deeper than the limit of {DEEPEST}.", "too_deep")


def _check_depth(text: str) -> None:
    """Composing recurses, so depth is counted first on the flat stream of events."""
    depth = 0
    for event in yaml.parse(text, Loader=_loader()):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > DEEPEST:
            _refuse_depth(event.start_mark)


@dataclass
class _Builder:
    lines: dict[str, int]
    room: int  # aliases count as expanded, so a small file cannot unfold into a huge one

    def build(self, node: yaml.Node, path: str, depth: int) -> Any:
        self.room -= 1 + (len(node.value) if isinstance(node, yaml.ScalarNode) else 0)
        if self.room < 0:
            _refuse(node.start_mark, "with its aliases expanded, the file is larger than the limit.", "too_large")
        self.lines.setdefault(path, node.start_mark.line + 1)
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag == NULL_TAG else node.value
        if depth > DEEPEST:
            _refuse_depth(node.start_mark)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, _join(path, index), depth + 1) for index, item in enumerate(node.value)]
        return self._mapping(node, path, depth)

    def _mapping(self, node: yaml.Node, path: str, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in sorted(node.value, key=lambda pair: pair[0].tag != MERGE_TAG):  # so own keys' lines win
            if not isinstance(key, yaml.ScalarNode):
                _refuse(key.start_mark, "a key must be plain text.")
            if key.tag == MERGE_TAG:
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(source, yaml.MappingNode):
                        _refuse(key.start_mark, "only mappings can be merged with <<.")
                    merged = self.build(source, path, depth + 1) | merged
                continue
            inner = _join(path, key.value)
            if key.value in own:
                _refuse(key.start_mark, f"{key.value!r} is repeated; it is first on line {self.lines[inner]}.")
            self.lines[inner] = key.start_mark.line + 1
            own[key.value] = self.build(value, inner, depth + 1)
        return merged | own


def _join(path: str, step: str | int) -> str:
    return f"{path}.{step}" if path else str(step)
