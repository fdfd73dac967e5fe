"""Decides which nodes a pod accepts, by kube-scheduler's rules for selectors, required affinity and taints."""

import re
from collections.abc import Iterable, Mapping, Sequence

from scheduling.pods import Manifest
from tenants.formats.labels import HOSTNAME, REQUIRED

SELECTOR_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")  # node affinity also has Gt and Lt


def required_terms(spec: Manifest) -> list[Manifest] | None:
    """Returns the terms of a pod's required node affinity, or None if it has none."""
    required = ((spec.get("affinity") or {}).get("nodeAffinity") or {}).get(REQUIRED)
    return list(required.get("nodeSelectorTerms") or ()) if required else None


def pod_terms(spec: Manifest, kind: str) -> list[Manifest]:
    """Returns the required terms of a pod's `podAffinity` or `podAntiAffinity`."""
    return list(((spec.get("affinity") or {}).get(kind) or {}).get(REQUIRED) or ())


def node_requirements(spec: Manifest) -> list[list[Manifest]]:
    """Returns a pod's node selector and required node affinity as lists of terms. A node must match one of each."""
    selector, terms = _to_expressions(spec.get("nodeSelector") or {}), required_terms(spec)
    return [*([[{"matchExpressions": selector}]] if selector else ()), *([] if terms is None else [terms])]


def matches_all(requirements: Iterable[list[Manifest]], node: str, labels: Mapping[str, str]) -> bool:
    """Whether a node satisfies one term of each of these lists."""
    return all(matches_any(terms, node, labels) for terms in requirements)


def matches_any(terms: Iterable[Manifest], node: str, labels: Mapping[str, str]) -> bool:
    """Whether a node satisfies one of these node selector terms. An empty term matches no node."""
    return any(
        (term.get("matchExpressions") or term.get("matchFields"))
        and all(_matches(test, labels.get(test["key"])) for test in term.get("matchExpressions") or ())
        and all(_matches(test, node) for test in term.get("matchFields") or ())  # the only field is metadata.name
        for term in terms
    )


def selects(selector: Manifest, labels: Mapping[str, str]) -> bool:
    """Whether a label selector, with `matchLabels` and `matchExpressions`, matches these labels."""
    tests = selector.get("matchExpressions") or ()
    equal = (selector.get("matchLabels") or {}).items() <= labels.items()
    return equal and all(_matches(test, labels.get(test["key"])) for test in tests)


def tolerates(tolerations: Sequence[Manifest], taint: Manifest) -> bool:
    """Whether one of these tolerations covers the taint."""
    return any(
        each.get("effect") in (None, "", taint["effect"])
        and each.get("key") in (None, "", taint["key"])
        and (each.get("operator") == "Exists" or (each.get("value") or "") == (taint.get("value") or ""))
        for each in tolerations
    )


def host_ports(spec: Manifest) -> list[str]:
    """Returns the ports that a pod takes of its node, such as `22/TCP`. On the host network, that is all of them."""
    containers = (*spec["containers"], *(spec.get("initContainers") or ()))
    taken = (
        f"{number}/{port.get('protocol') or 'TCP'}"
        for container in containers
        for port in container.get("ports") or ()
        if (number := port.get("hostPort") or (spec.get("hostNetwork") and port["containerPort"]))
    )
    return list(dict.fromkeys(taken))


def is_one_per_node(template: Manifest) -> bool:
    """Whether two pods made from this template cannot share a node, for their anti-affinity or a host port."""
    spec, labels = template["spec"], (template.get("metadata") or {}).get("labels") or {}
    if host_ports(spec):
        return True
    # A term usually selects labels that an operator adds later, so only one that rules the pod out is passed over.
    return any(
        term.get("topologyKey") == HOSTNAME and not _rules_out(term.get("labelSelector") or {}, labels)
        for term in pod_terms(spec, "podAntiAffinity")
    )


def _rules_out(selector: Manifest, labels: Mapping[str, str]) -> bool:
    """Whether a selector contradicts one of these labels. A label that is absent contradicts nothing."""
    tests = (*_to_expressions(selector.get("matchLabels") or {}), *(selector.get("matchExpressions") or ()))
    return any(test["key"] in labels and not _matches(test, labels[test["key"]]) for test in tests)


def _to_expressions(labels: Mapping[str, str]) -> list[Manifest]:
    return [{"key": key, "operator": "In", "values": [value]} for key, value in labels.items()]


def _matches(test: Manifest, value: str | None) -> bool:
    """Whether a label's value, or None if it is absent, satisfies one selector requirement."""
    values, operator = test.get("values") or [], str(test["operator"])
    match operator:
        case "In" | "NotIn":
            return (value in values) == (operator == "In")
        case "Exists" | "DoesNotExist":
            return (value is not None) == (operator == "Exists")
    if not (value and values and all(re.fullmatch("-?[0-9]{1,19}", str(text)) for text in (value, values[0]))):
        return False
    return int(value) > int(values[0]) if operator == "Gt" else int(value) < int(values[0])
