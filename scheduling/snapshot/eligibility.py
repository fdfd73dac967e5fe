"""Finds the nodes on which a pod may run, by its selector, its required affinity and its tolerations."""

import json
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from scheduling.engine.types import template_node_name
from scheduling.pods import Manifest
from scheduling.pods.affinity import matches_all, node_requirements, tolerates
from tenants.formats.labels import HOSTNAME
from tenants.models import Pool


class NodeFacts(NamedTuple):
    name: str
    model: str
    labels: Mapping[str, str]
    taint_keys: Sequence[str]
    taints: Sequence[Manifest]


Requirements = Sequence[list[Manifest]]  # a node must match one node selector term of each list


class Eligibility:
    """Finds the nodes of one cluster that a pod accepts, with those that its pools could add."""

    def __init__(self, nodes: Sequence[NodeFacts], pools: Iterable[Pool]) -> None:
        self._nodes = nodes
        self._growing = {
            pool: [node for node in nodes if pool.holds(node.model, node.labels)] for pool in pools if pool.max_size
        }
        self._taint_keys = frozenset(key for node in nodes for key in node.taint_keys)
        self._found: dict[str, tuple[frozenset[str] | None, frozenset[str]]] = {}

    def of(
        self, spec: Manifest, volume_terms: Iterable[list[Manifest]] = ()
    ) -> tuple[frozenset[str] | None, frozenset[str]]:
        """Returns the nodes that a pod and its volumes accept (None for all), and the taint keys that it tolerates.

        The engine knows a taint only by its key, so a node whose taint has another value or effect is left out.
        """
        tolerations, required = spec.get("tolerations") or [], [*node_requirements(spec), *volume_terms]
        key = json.dumps([required, tolerations], sort_keys=True)
        if key not in self._found:
            keys = frozenset(each.get("key") or "" for each in tolerations)
            keys = (keys | self._taint_keys) - {""} if "" in keys else keys
            names = [
                node.name
                for node in self._nodes
                if matches_all(required, node.name, node.labels)
                and all(tolerates(tolerations, taint) for taint in node.taints if taint["key"] in keys)
            ]
            names += [template_node_name(p.name) for p, own in self._growing.items() if _could_add(p, own, required)]
            is_all = len(names) == len(self._nodes) + len(self._growing)
            self._found[key] = None if is_all else frozenset(names), keys
        return self._found[key]


def _could_add(pool: Pool, nodes: Sequence[NodeFacts], required: Requirements) -> bool:
    """Returns whether a new node of the pool might match. The autoscaler is sent the requirements, and decides.

    A new node is taken to be like one of the present `nodes`. With none, only the pool's own labels are known.
    """
    name = template_node_name(pool.name)
    if nodes:
        return any(matches_all(required, name, {**node.labels, HOSTNAME: name}) for node in nodes)
    known = {pool.cluster.model_label: pool.model, **pool.selector, HOSTNAME: name}
    return matches_all([[_on_known_labels(term, known) for term in terms] for terms in required], name, known)


def _on_known_labels(term: Manifest, known: Container[str]) -> Manifest:
    """Returns the term with each test of another label replaced by one that passes."""
    tests = term.get("matchExpressions") or ()
    passing = [test if test["key"] in known else {"key": test["key"], "operator": "DoesNotExist"} for test in tests]
    return term | {"matchExpressions": passing}
