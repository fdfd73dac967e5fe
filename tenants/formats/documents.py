"""Reads YAML or JSON, keeping each value as it was typed and the line that it came from."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import takewhile
from typing import Any, NoReturn

import yaml

from tenants.errors import Refusal
from tenants.formats.scalars import Unquoted
from tenants.formats.text import decode

MAX_DEPTH = 32
MAX_DOCUMENTS = 100
MAX_PLACES, MAX_PATH_LENGTH = 1_000_000, 400
NULL_TAG, MERGE_TAG = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"
ESCAPES = re.compile(r"\\\\|(\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})")  # a backslash, or a pair
NOT_RAW_IN_YAML = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
# Hints to add to a syntax error, whose own message often points somewhere else.
LIKELY_CAUSES = {
    r"^ *\t": "Indent with spaces, not tabs.",
    r"(^ *|[:-])\xa0": "The file has no-break spaces, as text copied from a web page does: make them plain ones.",
    r"^```": "Remove the ``` lines around it.",
    r"^ *(//|/\*)": "Comments begin with #.",
}

_unquoted = lru_cache(maxsize=8192)(Unquoted)  # a file of millions of short values would otherwise take a gigabyte


@dataclass
class Document:
    """A parsed file and the line of each value.

    Scalars stay text, so `010` and `no` reach the field that knows what they mean. See `scalars.resolve_scalars`.
    """

    data: Any = None
    lines: dict[str, int] = field(default_factory=dict)  # by dotted path

    def line_of(self, path: str) -> int | None:
        """Returns the line of the value at this dotted path or, if it is missing, of its nearest parent."""
        while path and path not in self.lines:
            path = path.rpartition(".")[0]
        return self.lines.get(path)

    def place(self, file_name: str, path: str) -> str:
        """Returns a value's location, such as `job.yaml:14`, which editors and CI logs turn into a link."""
        line = self.line_of(path) if path else None
        return f"{file_name}:{line}" if line else file_name


def read_document(content: bytes, *, max_bytes: int) -> Document:
    """Reads a file that holds one document."""
    first, *others = read_documents(content, max_bytes=max_bytes)
    if others:
        raise Refusal("unreadable", f"Line {others[0].lines['']}: a second document begins. Put everything in one.")
    return first


def read_documents(content: bytes, *, max_bytes: int) -> list[Document]:
    """Reads each document of a file but the empty ones. Lines count from the top of the file."""
    if len(content) > max_bytes:
        raise Refusal("too_large", f"The file is larger than the limit of {max_bytes // 2**20} MiB.")
    try:
        text = decode(content)
    except ValueError as error:
        raise Refusal("unreadable", str(error)) from None
    if text.lstrip().startswith("{"):
        text = _json_as_yaml(text)
    try:
        return _Builder(text, max_bytes).documents()
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # libyaml looks ahead, and may meet its own limit first
            _refuse_depth(error.problem_mark)
        hints = [hint for pattern, hint in LIKELY_CAUSES.items() if re.search(pattern, text, re.MULTILINE)]
        _refuse(error.problem_mark, " ".join([f"{error.problem}.", *hints]))
    except yaml.YAMLError as error:
        raise Refusal("unreadable", f"This is not YAML or JSON: {str(error).splitlines()[0]}.") from None


def write_document(data: Any) -> str:
    """Returns the data as YAML that `read_document` reads back."""
    plain = json.loads(json.dumps(data))  # YAML would tag subclasses of dict and str, and alias repeated values
    return yaml.dump(plain, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        """Puts unprintable text in double quotes, the only style that keeps every kind of line break."""
        return self.represent_scalar("tag:yaml.org,2002:str", data, style=None if data.isprintable() else '"')


_Dumper.add_representer(str, _Dumper.represent_str)


def _json_as_yaml(text: str) -> str:
    """Rewrites what is valid in JSON but not in YAML: tabs, surrogate pairs and a few control characters."""
    if NOT_RAW_IN_YAML.search(text):
        with suppress(ValueError, RecursionError):
            json.loads(text)  # then each is inside double quotes
            text = NOT_RAW_IN_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
    return ESCAPES.sub(lambda found: json.loads(f'"{found[1]}"') if found[1] else found[0], text.replace("\t", " "))


def _loader() -> Any:
    return getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def _refuse(mark: Any, problem: str, code: str = "unreadable") -> NoReturn:
    raise Refusal(code, f"Line {mark.line + 1}: {problem}")


def _refuse_depth(mark: Any) -> NoReturn:
    _refuse(mark, f"nesting is deeper than the limit of {MAX_DEPTH}.", "too_deep")


@dataclass(slots=True)
class _Anchored:
    """The value of a YAML anchor, with the size and the depth that each alias of it adds."""

    value: Any
    size: int
    height: int


class _Builder:
    """Builds documents from the parser's stream of events, since a tree of YAML's nodes takes fifty times the file's
    size.
    """

    def __init__(self, text: str, bytes_left: int) -> None:
        self.events = yaml.parse(text, Loader=_loader())
        self.bytes_left = bytes_left  # aliases count as expanded, so a small file cannot unfold into a huge one
        self.lines: dict[str, int] = {}
        self.anchors: dict[str, _Anchored | None] = {}  # None: it is still being read
        self.deepest = 0

    def documents(self) -> list[Document]:
        found: list[Document] = []
        for event in self.events:
            if isinstance(event, yaml.NodeEvent) and not _is_null(event):
                if len(found) == MAX_DOCUMENTS:
                    _refuse(event.start_mark, f"the file has more than the limit of {MAX_DOCUMENTS} documents.")
                self.lines = {"": _line(event)}
                found.append(Document(self.build(event, "", 1), self.lines))
        if not found:
            raise Refusal("unreadable", "The file is empty.")
        return found

    def build(self, event: Any, path: str | None, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        if event.anchor is None:
            return self._value(event, path, depth)
        self.anchors[event.anchor], bytes_left, deepest = None, self.bytes_left, self.deepest
        self.deepest = depth - 1
        value = self._value(event, path, depth)
        self.anchors[event.anchor] = _Anchored(value, bytes_left - self.bytes_left, self.deepest - depth + 1)
        self.deepest = max(self.deepest, deepest)
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self.anchors:
            _refuse(event.start_mark, f"found undefined alias *{event.anchor[:40]}.")
        if (anchored := self.anchors[event.anchor]) is None:
            _refuse_depth(event.start_mark)
        self._take(event, anchored.size, depth - 1 + anchored.height)
        return deepcopy(anchored.value)

    def _value(self, event: Any, path: str | None, depth: int) -> Any:
        if isinstance(event, yaml.ScalarEvent):
            self._take(event, 1 + len(event.value), 0)
            if _is_null(event):
                return None
            return _unquoted(event.value) if event.implicit[0] else event.value
        self._take(event, 1, depth)
        if isinstance(event, yaml.MappingStartEvent):
            return self._mapping(path, depth)
        items = enumerate(self._until_the_end())
        return [self.build(item, self._place(path, index, item), depth + 1) for index, item in items]

    def _mapping(self, path: str | None, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for key in self._until_the_end():
            name = self.build(key, None, depth + 1)
            if not isinstance(name := getattr(key, "value", name), str):  # `null` is a name like any other
                _refuse(key.start_mark, "a key must be plain text.")
            if _is_tagged(key, MERGE_TAG, ("<<",)):
                sources = self.build(next(self.events), None, depth + 1)
                for source in sources if isinstance(sources, list) else [sources]:
                    if not isinstance(source, dict):
                        _refuse(key.start_mark, "only mappings can be merged with <<.")
                    merged.update({inner: value for inner, value in source.items() if inner not in merged})
            elif name in own:
                _refuse(key.start_mark, f"{name[:100]!r} is repeated; it is first on line {lines[name]}.")
            else:
                lines[name] = _line(key)
                own[name] = self.build(next(self.events), self._place(path, name, key), depth + 1)
        return merged | own if merged else own

    def _until_the_end(self) -> Iterator[Any]:
        return takewhile(lambda event: not isinstance(event, yaml.CollectionEndEvent), self.events)

    def _take(self, event: Any, size: int, depth: int) -> None:
        """Counts a value against the limits on size and depth."""
        self.bytes_left, self.deepest = self.bytes_left - size, max(self.deepest, depth)
        if self.bytes_left < 0 and self.anchors:
            _refuse(event.start_mark, "with its aliases expanded, the file is larger than the limit.", "too_large")
        if depth > MAX_DEPTH:
            _refuse_depth(event.start_mark)

    def _place(self, path: str | None, step: str | int, event: Any) -> str | None:
        """Records a value's line, and returns its path.

        Past the limits it returns None, and the parent's line is used.
        """
        if path is None or len(self.lines) >= MAX_PLACES or len(path) + len(str(step)) > MAX_PATH_LENGTH:
            return None
        inner = f"{path}.{step}" if path else str(step)
        self.lines[inner] = _line(event)
        return inner


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _is_null(event: Any) -> bool:
    return _is_tagged(event, NULL_TAG, ("", "~", "null", "Null", "NULL"))


def _is_tagged(event: Any, tag: str, plain_forms: tuple[str, ...]) -> bool:
    if not isinstance(event, yaml.ScalarEvent):
        return False
    return event.tag == tag or (event.value in plain_forms and event.implicit[0])
