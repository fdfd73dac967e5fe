"""Whether Fairway could change the nodes' layouts. Only warnings: all else works without that."""

import json
import shlex
from collections.abc import Iterator

from scheduling.clusters.findings import Finding, ok, or_else, some, warning
from scheduling.clusters.kubernetes.client.api import CLUSTER_POLICIES
from scheduling.clusters.kubernetes.client.contents import name_of
from scheduling.clusters.kubernetes.client.objects import label
from scheduling.clusters.kubernetes.doctor.access import missing_rights, rights_in
from scheduling.clusters.kubernetes.doctor.patient import Patient
from scheduling.clusters.kubernetes.partitioning.gpu_operator import GpuOperator, mig_configs
from scheduling.clusters.partitioner import CannotRecut
from scheduling.manifests.install.rbac import LAYOUTS
from scheduling.manifests.names import Manifest
from scheduling.manifests.partitioning.layouts import (
    ALL_DISABLED,
    MIG_CAPABLE,
    MIG_CONFIG,
    MIG_FILE,
    MIG_MAP,
    PLUGIN_CONFIG,
    PLUGIN_MAP,
    mig_entry,
    plugin_entry,
)
from tenants.hardware.mig_layouts import Layout

DEFAULT_KEY = "whole"


def check(patient: Patient) -> list[Finding]:
    if not patient.contents.serves(CLUSTER_POLICIES):
        return []
    if missing := missing_rights(patient, rights_in(LAYOUTS)):
        mend = "To allow it, set rbac.layouts=true in the Helm chart or, in a cluster that is not the portal's, apply:"
        snippet = f"fairway admin render --rbac --layouts --queueing {patient.queueing} | kubectl apply -f -"
        return [warning("layouts.rights", f"Fairway cannot change layouts, as it may not:\n{missing}", mend, snippet)]
    try:
        operator = GpuOperator.find(patient.contents.api)
    except CannotRecut as fault:
        return [warning("layouts.operator", str(fault), "Install it, if nodes are to be cut into slices.")]
    nodes = patient.contents.gpu_nodes
    has_mig = any(label(node, MIG_CAPABLE) == "true" for node in nodes)
    findings = [*(_mig(operator, nodes) if has_mig else ()), *_plugin(operator, nodes)]
    return or_else(findings, ok("layouts", "The GPU Operator reads Fairway's layouts."))


def _mig(operator: GpuOperator, nodes: list[Manifest]) -> Iterator[Finding]:
    try:
        operator.require_mixed()
    except CannotRecut as fault:
        mend = "On nodes that have slices now, this changes the resource that pods must ask for."
        yield warning("layouts.strategy", str(fault), mend, _patch(operator, {"mig": {"strategy": "mixed"}}))
    try:
        yield from _undefined(nodes, MIG_CONFIG, MIG_MAP, set(mig_configs(operator.mig_map())))
    except CannotRecut as fault:
        file = {"version": "v1", "mig-configs": {ALL_DISABLED: mig_entry(Layout.whole(1))}}
        spec = {"migManager": {"enabled": True, "config": {"name": MIG_MAP}}}
        snippet = f"{_create(operator, MIG_MAP, MIG_FILE, file)}\n{_patch(operator, spec)}"
        yield warning(
            "layouts.mig_config", f"MIG layouts cannot be changed. {fault}", _mend(nodes, MIG_CONFIG), snippet
        )


def _plugin(operator: GpuOperator, nodes: list[Manifest]) -> Iterator[Finding]:
    try:
        yield from _undefined(nodes, PLUGIN_CONFIG, PLUGIN_MAP, set(operator.plugin_map().get("data", {})))
    except CannotRecut as fault:
        spec = {"devicePlugin": {"config": {"name": PLUGIN_MAP, "default": DEFAULT_KEY}}}
        snippet = (
            f"{_create(operator, PLUGIN_MAP, DEFAULT_KEY, plugin_entry(Layout.whole(1)))}\n{_patch(operator, spec)}"
        )
        found = f"Nodes cannot be time-sliced. {fault}"
        yield warning("layouts.plugin_config", found, _mend(nodes, PLUGIN_CONFIG), snippet)


def _undefined(nodes: list[Manifest], key: str, config_map: str, defined: set[str]) -> Iterator[Finding]:
    if names := {label(node, key) for node in nodes} - defined - {""}:
        found = f"Nodes carry values of {key} that the ConfigMap {config_map} lacks: {some(names)}."
        yield warning("layouts.undefined", found, "Copy their definitions into it, or give those nodes a layout.")


def _mend(nodes: list[Manifest], key: str) -> str:
    carried = {label(node, key) for node in nodes} - {"", ALL_DISABLED}
    copy = f" Before the second command, copy in the configs that nodes carry: {some(carried)}." if carried else ""
    return f"Make the ConfigMap, and have the Operator read it in place of its present one.{copy}"


def _create(operator: GpuOperator, name: str, key: str, document: Manifest) -> str:
    literal = f"--from-literal={key}={json.dumps(document)}"
    return shlex.join(["kubectl", "-n", operator.namespace, "create", "configmap", name, literal])


def _patch(operator: GpuOperator, spec: Manifest) -> str:
    target = ["clusterpolicy", name_of(operator.policy)]
    return shlex.join(["kubectl", "patch", *target, "--type", "merge", "-p", json.dumps({"spec": spec})])
