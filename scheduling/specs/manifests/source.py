"""Parses a submitted manifest into objects that know the path and line of each of their fields."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from scheduling.pods import Manifest
from scheduling.pods.fields import Field, InvalidField, Path
from scheduling.pods.train_jobs import POD_OVERRIDES, RUNTIME
from tenants.errors import Invalid, Location, Refusal
from tenants.formats.documents import MAX_DOCUMENTS, Document, read_documents
from tenants.formats.scalars import resolve_scalars
from tenants.formats.slurm import refuse_slurm_script

MAX_BYTES = 2**20
# What a manifest that was read back from a cluster holds, beside its status.
SERVER_SET_FIELDS = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink")
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
# The TrainJob's own field for each of these fields of its runtime's container.
TRAINER_FIELDS = {"resources": "resourcesPerNode", "env": "env", "image": "image", "command": "command", "args": "args"}


@dataclass(frozen=True)
class Note:
    """Something in a manifest that Fairway takes over, instead of passing it on to the cluster."""

    place: Location
    detail: str
    is_left_out: bool  # `strict` refuses these; False if Fairway only does the same thing another way


@dataclass
class SourceObject:
    """One object of a manifest. Reading it changes `value` into what is stored, and adds to `notes`."""

    value: Manifest
    root: str  # its dotted path in the request
    document: Document = field(default_factory=Document)
    within: Path = ()  # its path in the document, if that is a List
    notes: list[Note] = field(default_factory=list)

    @property
    def fields(self) -> Field:
        return Field(self.value)

    @property
    def title(self) -> str:
        """Returns the object's kind and name, such as `Service etcd`."""
        metadata = self.value.get("metadata")
        name = metadata.get("name") or "" if isinstance(metadata, dict) else ""
        return f"{self.value['kind']} {name}".strip()[:200]

    def at(self, path: Path) -> Field:
        """Returns the field at `path`, whose value is None if it is absent."""
        found = self.fields
        for step in path:
            found = found.entries()[step] if isinstance(step, int) else found[step]
        return found

    def take(self, taken: Field) -> Field:
        """Removes a field from the object, and returns it."""
        self.at(taken.path[:-1]).mapping().pop(str(taken.path[-1]), None)
        return taken

    def note(self, path: Path, detail: str, *, is_left_out: bool = True) -> None:
        """Adds a note for the submitter on what Fairway does with the field at `path`."""
        self.notes.append(Note(self.place(path), detail, is_left_out))

    def place(self, path: Path) -> Location:
        """Returns the path in the request, and the line, of a field of this object."""
        dotted = ".".join(map(str, (*self.within, *self._as_written(path))))
        return Location(f"{self.root}.{dotted}".removesuffix("."), self.document.line_of(dotted))

    def invalid(self, problems: Mapping[Path, str]) -> Invalid:
        """Returns a refusal with these errors, each at its path and line in the request."""
        return Invalid.at({self.place(path): text for path, text in problems.items()})

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Turns an InvalidField into a refusal with the field's path in the request, and its line."""
        try:
            yield
        except InvalidField as error:
            raise self.invalid(self._misspelling(error.path) or {error.path: str(error)}) from None

    def drop_cluster_state(self, holder: Field, namespace: str) -> None:
        """Removes what ties the object, or an item of it, to the cluster and namespace that it was written for."""
        metadata = holder["metadata"]
        self.take(holder["status"])
        metadata["annotations"].mapping().pop(LAST_APPLIED, None)
        for name in SERVER_SET_FIELDS:
            self.take(metadata[name])
        for name in ("ownerReferences", "finalizers"):
            if self.take(metadata[name]):
                self.note(metadata[name].path, "Not carried over: Fairway decides when the object goes.")
        if self.take(metadata["namespace"]).text(namespace) != namespace:
            text = f"Not carried over: it goes in the team's namespace, {namespace}."
            self.note((*metadata.path, "namespace"), text)

    def _misspelling(self, path: Path) -> dict[Path, str]:
        """Returns the key that stands in place of a missing field, if there is one that nearly has its name."""
        with suppress(InvalidField, IndexError):
            keys = self.at(path[:-1]).mapping()
            for key in get_close_matches(str(path[-1]), [] if path[-1] in keys else list(keys)[:100], 1, 0.85):
                return {(*path[:-1], key): f"Unknown field. Did you mean {path[-1]}?"}
        return {}

    def _as_written(self, path: Path) -> Path:
        """Returns the field of a TrainJob that stands for a field of its runtime, which is not in the file."""
        if path[:1] != (RUNTIME,):
            return path
        spec, steps = self.fields["spec"], ".".join(map(str, path)).split(".")
        own = (spec["trainer"][name] for step, name in TRAINER_FIELDS.items() if step in steps)
        return next(filter(None, (*own, *(spec[name] for name in POD_OVERRIDES))), spec["runtimeRef"]).path


class PodGroup(SourceObject):
    """Several Pods of one file, as the List that is stored for the job that they make together."""

    def __init__(self, pods: Sequence[SourceObject]) -> None:
        super().__init__({"apiVersion": "v1", "kind": "List", "items": [pod.value for pod in pods]}, pods[0].root)
        self.pods = pods

    def place(self, path: Path) -> Location:
        if len(path) > 1 and path[0] == "items":
            return self.pods[int(path[1])].place(path[2:])
        return self.pods[0].place(path)


def parse_objects(given: Any, root: str) -> list[SourceObject]:
    """Returns the objects of a request's field: an object, a List, a list of objects, or YAML or JSON text."""
    documents = _documents(given, root) if isinstance(given, str) else [Document(given)]
    found = []
    for number, document in enumerate(documents):
        whole = SourceObject(
            resolve_scalars(document.data), f"{root}.{number}" if len(documents) > 1 else root, document
        )
        with whole.locating_errors():
            found += [SourceObject(item.value, whole.root, document, item.path) for item in _items(whole.fields)]
    if len(found) > MAX_DOCUMENTS:
        raise Invalid({root: f"This has {len(found):,} objects, and the limit is {MAX_DOCUMENTS}."})
    return found


def list_containers(pod_spec: Field) -> list[Field]:
    """Returns a pod's containers, and then its init containers."""
    return [*pod_spec["containers"].entries(), *pod_spec["initContainers"].entries()]


def _documents(text: str, root: str) -> list[Document]:
    try:
        refuse_slurm_script(text)
        return read_documents(text.encode(errors="replace"), max_bytes=MAX_BYTES)
    except Refusal as refusal:
        raise Refusal(refusal.code, refusal.detail, field=root) from None


def _items(document: Field) -> Iterator[Field]:
    """Yields the Kubernetes objects of a document, which is one object, a list or a List."""
    if isinstance(document.value, dict) and document.value.get("kind") == "List":
        document = Field(document["items"].value or [], ("items",))
    for item in document.entries() if isinstance(document.value, list) else [document]:
        if not isinstance(item.value, dict):
            raise item.error("A manifest is a Kubernetes object, with an apiVersion and a kind.")
        for name in ("apiVersion", "kind"):
            item[name].required().text()
        yield item
