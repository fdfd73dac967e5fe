"""Checks the types of those parts of a PodTemplateSpec that Fairway reads. The API server validates the rest."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

from tenants.errors import Invalid
from tenants.formats.labels import REQUIRED
from tenants.formats.units import parse_quantity

MAX_ITEMS = 1000
MAX_TERMS = 16  # each is tried on every node

Shape = Callable[[Any, str], None]  # takes a value and its dotted path, and raises Invalid


def _refuse(path: str, problem: str) -> NoReturn:
    raise Invalid({path: problem})


def join_path(path: str, step: str | int) -> str:
    """Returns the dotted path of a key or an index of the value at `path`."""
    return f"{path}.{step}" if path else str(step)


@dataclass(frozen=True)
class Fields:
    """A mapping in which these fields, where present, have these shapes. It may have others."""

    shapes: dict[str, Shape] = field(default_factory=dict)
    required: tuple[str, ...] = ()

    def __call__(self, value: Any, path: str) -> None:
        if not isinstance(value, dict):
            _refuse(path, "This must be a mapping of fields, written `name: value`.")
        for name in self.required:
            if value.get(name) in (None, ""):
                _refuse(join_path(path, name), "This field is required.")
        for name, inner in value.items():
            if name in self.shapes:
                self.shapes[name](inner, join_path(path, name))


@dataclass(frozen=True)
class ListOf:
    """A list whose items have one shape and, with `unique`, differ in that field."""

    item: Shape
    max_items: int = MAX_ITEMS
    unique: str = ""

    def __call__(self, value: Any, path: str) -> None:
        if not isinstance(value, list):
            _refuse(path, "This must be a list.")
        if len(value) > self.max_items:
            _refuse(path, f"This has {len(value):,} items, and the limit is {self.max_items:,}.")
        seen = set()
        for index, item in enumerate(value):
            self.item(item, join_path(path, index))
            if self.unique and item[self.unique] in seen:
                _refuse(f"{path}.{index}.{self.unique}", f"{item[self.unique][:100]} is in this list twice.")
            seen.add(item[self.unique] if self.unique else None)


def _map_of(shape: Shape) -> Shape:
    def check(value: Any, path: str) -> None:
        Fields(dict.fromkeys(value, shape) if isinstance(value, dict) else {})(value, path)

    return check


def _scalar(kind: type, problem: str) -> Shape:
    def check(value: Any, path: str) -> None:
        if type(value) is not kind:
            _refuse(path, problem)

    return check


def _one_of(*choices: str) -> Shape:
    def check(value: Any, path: str) -> None:
        if value not in choices:
            _refuse(path, f"The choices are {', '.join(filter(None, choices))}.")

    return check


def _quantity(value: Any, path: str) -> None:
    try:
        parse_quantity(str(value))
    except ValueError as error:
        _refuse(path, str(error))


TEXT = _scalar(str, "This must be text. Put it in quotes.")
INTEGER = _scalar(int, "This must be a whole number, without quotes.")
BOOLEAN = _scalar(bool, "This must be true or false, without quotes.")
TEXTS, TEXT_MAP, QUANTITIES = ListOf(TEXT), _map_of(TEXT), _map_of(_quantity)

REFERENCE = Fields({"name": TEXT, "key": TEXT, "optional": BOOLEAN}, ("name",))
RESOURCES = Fields({"requests": QUANTITIES, "limits": QUANTITIES, "claims": ListOf(REFERENCE)})
VARIABLE = Fields(
    {"name": TEXT, "value": TEXT, "valueFrom": Fields({"secretKeyRef": REFERENCE, "configMapKeyRef": REFERENCE})},
    ("name",),
)
MOUNT = Fields({"name": TEXT, "mountPath": TEXT, "subPath": TEXT, "readOnly": BOOLEAN}, ("name", "mountPath"))
PORT = Fields({"containerPort": INTEGER, "hostPort": INTEGER, "protocol": TEXT}, ("containerPort",))
SECURITY_CONTEXT = Fields(
    {
        **dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), INTEGER),
        **dict.fromkeys(("runAsNonRoot", "privileged", "allowPrivilegeEscalation"), BOOLEAN),
        "capabilities": Fields({"add": TEXTS, "drop": TEXTS}),
    }
)
CONTAINER = Fields(
    {
        **dict.fromkeys(("name", "image", "restartPolicy"), TEXT),
        **dict.fromkeys(("command", "args"), TEXTS),
        "env": ListOf(VARIABLE),
        "envFrom": ListOf(Fields({"secretRef": REFERENCE, "configMapRef": REFERENCE})),
        "ports": ListOf(PORT),
        "resources": RESOURCES,
        "volumeMounts": ListOf(MOUNT, unique="mountPath"),
        "securityContext": SECURITY_CONTEXT,
    },
    ("name",),
)
VOLUME = Fields(
    {
        "name": TEXT,
        "persistentVolumeClaim": Fields({"claimName": TEXT, "readOnly": BOOLEAN}, ("claimName",)),
        "secret": Fields({"secretName": TEXT, "optional": BOOLEAN}, ("secretName",)),
        "configMap": REFERENCE,
        "projected": Fields({"sources": ListOf(Fields({"secret": REFERENCE, "configMap": REFERENCE}))}),
        "emptyDir": Fields({"medium": TEXT, "sizeLimit": _quantity}),
        "hostPath": Fields({"path": TEXT}, ("path",)),
        **dict.fromkeys(("nfs", "csi"), Fields({"readOnly": BOOLEAN})),
    },
    ("name",),
)


def _requirements(*operators: str) -> Shape:
    requirement = Fields({"key": TEXT, "operator": _one_of(*operators), "values": TEXTS}, ("key", "operator"))
    return ListOf(requirement, MAX_TERMS)


SET_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
NODE_TERM = Fields(
    {"matchExpressions": _requirements(*SET_OPERATORS, "Gt", "Lt"), "matchFields": _requirements("In", "NotIn")}
)
LABEL_SELECTOR = Fields({"matchLabels": TEXT_MAP, "matchExpressions": _requirements(*SET_OPERATORS)})
POD_TERM = Fields({"topologyKey": TEXT, "labelSelector": LABEL_SELECTOR}, ("topologyKey",))
NODE_SELECTOR = Fields({"nodeSelectorTerms": ListOf(NODE_TERM, MAX_TERMS)}, ("nodeSelectorTerms",))
AFFINITY = Fields(
    {
        "nodeAffinity": Fields({REQUIRED: NODE_SELECTOR}),
        **dict.fromkeys(("podAffinity", "podAntiAffinity"), Fields({REQUIRED: ListOf(POD_TERM, MAX_TERMS)})),
    }
)
TOLERATION = Fields(
    {
        **dict.fromkeys(("key", "value"), TEXT),
        "operator": _one_of("", "Equal", "Exists"),
        "effect": _one_of("", "NoSchedule", "PreferNoSchedule", "NoExecute"),
    }
)
POD_SPEC = Fields(
    {
        **dict.fromkeys(("containers", "initContainers"), ListOf(CONTAINER, 64, unique="name")),
        **dict.fromkeys(("serviceAccountName", "serviceAccount", "runtimeClassName", "restartPolicy"), TEXT),
        **dict.fromkeys(("hostname", "subdomain"), TEXT),
        **dict.fromkeys(("terminationGracePeriodSeconds", "activeDeadlineSeconds"), INTEGER),
        **dict.fromkeys(("hostNetwork", "hostIPC", "hostPID", "automountServiceAccountToken"), BOOLEAN),
        **dict.fromkeys(("imagePullSecrets", "resourceClaims"), ListOf(REFERENCE)),
        "volumes": ListOf(VOLUME, unique="name"),
        "resources": RESOURCES,
        "overhead": QUANTITIES,
        "nodeSelector": TEXT_MAP,
        "affinity": AFFINITY,
        "tolerations": ListOf(TOLERATION, 100),
        "topologySpreadConstraints": ListOf(Fields(), MAX_TERMS),
        "securityContext": SECURITY_CONTEXT,
    }
)
TEMPLATE = Fields({"metadata": Fields({"labels": TEXT_MAP, "annotations": TEXT_MAP}), "spec": POD_SPEC})
