"""A job from a file and from options, which remembers where each field was written."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any

from portal.cli.client.exits import Exit, Problem
from portal.cli.client.kubernetes_job import Translation, is_manifest
from tenants.documents import Document, read_document
from tenants.errors import Invalid, Refusal

MOST_BYTES = 2**20
MERGED = ("env", "labels")  # options add to these, and replace any other field


@dataclass
class WrittenJob:
    values: dict[str, Any] = field(default_factory=dict)
    left_out: list[dict[str, Any]] = field(default_factory=list)  # of a Kubernetes manifest
    _file: str = ""
    _document: Document = field(default_factory=Document)
    _origins: dict[str, str] = field(default_factory=dict)  # a field's path in a manifest
    _options: dict[str, str] = field(default_factory=dict)  # the option that set a field

    def read(self, file: IO[bytes], *, has_command: bool = False) -> None:
        self._file = getattr(file, "name", "<stdin>")
        try:
            self._document = read_document(file.read(MOST_BYTES + 1), most_bytes=MOST_BYTES)
            data = self._document.data
            if not isinstance(data, dict):
                raise Invalid({"": "A job is a set of fields, such as `name: train`, not a list or a script."})
            if is_manifest(data):
                translation = Translation(data, has_command=has_command)
                data, self._origins = translation.job, translation.origins
                self.left_out = [self._in_file(path, text) for path, text in translation.left_out.items()]
                self.left_out.sort(key=lambda note: note["line"] or 0)
        except Refusal as refusal:
            errors = [self._in_file(path, text) for path, text in refusal.problems.items()]
            raise Problem(Exit.REFUSED, refusal.code, refusal.detail, errors) from None
        self.values = data

    def override(self, values: Mapping[str, Any], options: Mapping[str, str]) -> None:
        for name, value in values.items():
            if name in MERGED and isinstance(self.values.get(name), dict):
                self.values[name] |= value
                self._options |= {f"{name}.{key}": options[name] for key in value}
            else:
                self.values[name] = value
                self._options[name] = options[name]

    @contextmanager
    def placing_faults(self) -> Iterator[None]:
        """The portal names the field at fault. Add the line, or name the option."""
        try:
            yield
        except Problem as problem:
            problem.errors = [self._placed(error["field"], error["detail"]) for error in problem.errors]
            raise

    def _placed(self, path: str, detail: str) -> dict[str, Any]:
        if option := _nearest(self._options, path):
            return {"field": path, "detail": detail, "place": option}
        if not self._file or path == "Idempotency-Key":
            return {"field": path, "detail": detail}
        return self._in_file(_nearest(self._origins, path) or path, detail)

    def _in_file(self, path: str, detail: str) -> dict[str, Any]:
        return {
            "field": path or None,
            "detail": detail,
            "place": self._document.place(self._file, path),
            "line": self._document.line_of(path) if path else None,
        }


def _nearest(by_path: Mapping[str, str], path: str) -> str | None:
    while path and path not in by_path:
        path = path.rpartition(".")[0]
    return by_path.get(path)
