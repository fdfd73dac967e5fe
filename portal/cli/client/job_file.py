"""Builds a job from a file and from options, and points the portal's errors at the line or option that caused them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO, Any

from portal.cli.client.exits import Exit, Problem, format_errors
from tenants.errors import Invalid, Refusal
from tenants.formats.documents import Document, read_document, read_documents
from tenants.formats.scalars import resolve_scalars
from tenants.formats.slurm import refuse_slurm_script
from tenants.formats.text import decode

MAX_BYTES = 2**20
MERGED = ("env", "labels", "resources", "node_selector", "checkpoint")  # options add to these, and replace the others
KUBERNETES_DATA = ("pod", "manifest", "companions")  # whose numbers and booleans are not sent as text
IN_A_MANIFEST = re.compile(r"manifest(\.[0-9]+)?(\.|$)")  # how a path begins, perhaps with its document's number


@dataclass
class JobInput:
    """A job's fields as the user gave them, with the line or option that each came from."""

    values: dict[str, Any] = field(default_factory=dict)
    _file: str = ""
    _document: Document | None = None  # None for a manifest, which the portal reads
    _options: dict[str, str] = field(default_factory=dict)  # the option that set a field

    def read(self, file: IO[bytes]) -> None:
        """Reads a job's fields, or takes the text of a Kubernetes manifest as it is."""
        self._file, content = getattr(file, "name", "<stdin>"), file.read(MAX_BYTES + 1)
        try:
            with suppress(ValueError):  # what is not text is refused next
                refuse_slurm_script(decode(content))
            if any(_is_manifest(each.data) for each in read_documents(content, max_bytes=MAX_BYTES)):
                self.values = {"manifest": decode(content)}
                return
            self._document = read_document(content, max_bytes=MAX_BYTES)
            if not isinstance(self._document.data, dict):
                raise Invalid({"": "A job is a set of fields, such as `name: train`, not a list or a script."})
        except Refusal as refusal:
            errors = [self._in_file("", refusal.detail, None)]
            raise Problem(Exit.REFUSED, refusal.code, refusal.detail, errors) from None
        self.values = self._document.data
        for holder in (self.values, *_roles_in(self.values)):
            holder |= {name: resolve_scalars(holder[name]) for name in KUBERNETES_DATA if name in holder}

    def override(self, values: Mapping[str, Any], options: Mapping[str, str]) -> None:
        """Overrides the file's fields with the options' values.

        `options` names the option for each field or nested key.
        """
        for name, value in values.items():
            if name in MERGED and isinstance(self.values.get(name), dict):
                self.values[name] |= value
            else:
                self.values[name] = value
                self._options[name] = options[name]
            for path in (f"{name}.{key}" for key in value) if name in MERGED else ():
                self._options[path] = options.get(path, options[name])

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Adds a line number or an option's name to each field error that the portal returns inside the block."""
        try:
            yield
        except Problem as problem:
            problem.errors = list(map(self._locate, problem.errors))
            raise

    def format_notes(self, notes: Iterable[Mapping[str, Any]]) -> list[str]:
        """Returns a line for each part of a manifest that the portal took over."""
        return format_errors(list(map(self._locate, notes)))

    def _locate(self, error: Mapping[str, Any]) -> dict[str, Any]:
        path, detail = error["field"], error["detail"]
        if option := _nearest(self._options, path):
            return {"field": path, "detail": detail, "place": option}
        if not self._file or path == "Idempotency-Key":
            return {"field": path, "detail": detail}
        if self._document:
            return self._in_file(path, detail, self._document.line_of(self._path_in_file(path)))
        start = IN_A_MANIFEST.match(path)
        return self._in_file(path[start.end() :] if start else path, detail, error.get("line"))

    def _path_in_file(self, path: str) -> str:
        """Converts the portal's path of a field, which names its role, to its path in a file that lists its roles."""
        for index, role in enumerate(_roles_in(self.values) if isinstance(self.values.get("roles"), list) else ()):
            if f"{path}.".startswith(prefix := f"roles.{role.get('name')}."):
                return f"roles.{index}.{path[len(prefix) :]}".removesuffix(".")
        return path

    def _in_file(self, path: str, detail: str, line: int | None) -> dict[str, Any]:
        place = f"{self._file}:{line}" if line else self._file
        return {"field": path or None, "detail": detail, "place": place, "line": line}


def _is_manifest(data: Any) -> bool:
    objects = data if isinstance(data, list) else [data]
    return any(isinstance(each, dict) and ("apiVersion" in each or each.keys() >= {"kind", "spec"}) for each in objects)


def _roles_in(job: Mapping[str, Any]) -> list[dict[str, Any]]:
    roles = job.get("roles")
    entries = roles.values() if isinstance(roles, dict) else roles if isinstance(roles, list) else ()
    return [role for role in entries if isinstance(role, dict)]


def _nearest(by_path: Mapping[str, str], path: str) -> str | None:
    """Returns the value for this dotted path, or else for its nearest parent that has one."""
    while path and path not in by_path:
        path = path.rpartition(".")[0]
    return by_path.get(path)
