"""Checks that Fairway can change nodes' layouts. The findings are only warnings, since all else works without that."""

import json
import shlex
from collections.abc import Iterator

from scheduling.clusters.capabilities import PartitioningError
from scheduling.clusters.findings import Finding, findings_or, join_names, ok, warning
from scheduling.clusters.kubernetes.client.kinds import CLUSTER_POLICIES
from scheduling.clusters.kubernetes.client.objects import get_label, get_name
from scheduling.clusters.kubernetes.doctor.access import describe_missing_rights, expand_rules
from scheduling.clusters.kubernetes.doctor.context import CheckContext
from scheduling.clusters.kubernetes.partitioning.gpu_operator import GpuOperator, read_mig_configs
from scheduling.manifests.install.rbac import LAYOUTS
from scheduling.manifests.partitioning import (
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
from scheduling.pods import Manifest
from tenants.hardware.mig_layouts import Layout

DEFAULT_KEY = "whole"


def check_layouts(context: CheckContext) -> list[Finding]:
    if not context.contents.serves(CLUSTER_POLICIES):
        return []
    if missing := describe_missing_rights(context, expand_rules(LAYOUTS)):
        fix = "To allow it, set rbac.layouts=true in the Helm chart or, in a cluster that is not the portal's, apply:"
        snippet = f"fairway admin render --rbac --layouts --queueing {context.queueing} | kubectl apply -f -"
        return [warning("layouts.rights", f"Fairway cannot change layouts, as it may not:\n{missing}", fix, snippet)]
    try:
        operator = GpuOperator.find(context.contents.api)
    except PartitioningError as error:
        return [warning("layouts.operator", str(error), "Install it, if nodes are to be cut into slices.")]
    nodes = context.contents.gpu_nodes
    has_mig = any(get_label(node, MIG_CAPABLE) == "true" for node in nodes)
    findings = [*(_check_mig(operator, nodes) if has_mig else ()), *_check_plugin(operator, nodes)]
    return findings_or(findings, ok("layouts", "The GPU Operator reads Fairway's layouts."))


def _check_mig(operator: GpuOperator, nodes: list[Manifest]) -> Iterator[Finding]:
    try:
        operator.require_mixed()
    except PartitioningError as error:
        fix = "On nodes that have slices now, this changes the resource that pods must ask for."
        yield warning(
            "layouts.strategy", str(error), fix, _format_patch_command(operator, {"mig": {"strategy": "mixed"}})
        )
    try:
        yield from _check_labels_defined(nodes, MIG_CONFIG, MIG_MAP, set(read_mig_configs(operator.mig_map())))
    except PartitioningError as error:
        file = {"version": "v1", "mig-configs": {ALL_DISABLED: mig_entry(Layout.whole(1))}}
        spec = {"migManager": {"enabled": True, "config": {"name": MIG_MAP}}}
        snippet = (
            f"{_format_create_command(operator, MIG_MAP, MIG_FILE, file)}\n{_format_patch_command(operator, spec)}"
        )
        yield warning(
            "layouts.mig_config", f"MIG layouts cannot be changed. {error}", _describe_fix(nodes, MIG_CONFIG), snippet
        )


def _check_plugin(operator: GpuOperator, nodes: list[Manifest]) -> Iterator[Finding]:
    try:
        yield from _check_labels_defined(nodes, PLUGIN_CONFIG, PLUGIN_MAP, set(operator.plugin_map().get("data", {})))
    except PartitioningError as error:
        spec = {"devicePlugin": {"config": {"name": PLUGIN_MAP, "default": DEFAULT_KEY}}}
        create = _format_create_command(operator, PLUGIN_MAP, DEFAULT_KEY, plugin_entry(Layout.whole(1)))
        snippet = f"{create}\n{_format_patch_command(operator, spec)}"
        found = f"Nodes cannot be time-sliced. {error}"
        yield warning("layouts.plugin_config", found, _describe_fix(nodes, PLUGIN_CONFIG), snippet)


def _check_labels_defined(nodes: list[Manifest], key: str, config_map: str, defined: set[str]) -> Iterator[Finding]:
    """Warns of nodes whose label `key` names a config that the ConfigMap lacks."""
    if names := {get_label(node, key) for node in nodes} - defined - {""}:
        found = f"Nodes carry values of {key} that the ConfigMap {config_map} lacks: {join_names(names)}."
        yield warning("layouts.undefined", found, "Copy their definitions into it, or give those nodes a layout.")


def _describe_fix(nodes: list[Manifest], key: str) -> str:
    carried = {get_label(node, key) for node in nodes} - {"", ALL_DISABLED}
    copy = (
        f" Before the second command, copy in the configs that nodes carry: {join_names(carried)}." if carried else ""
    )
    return f"Make the ConfigMap, and have the Operator read it in place of its present one.{copy}"


def _format_create_command(operator: GpuOperator, name: str, key: str, document: Manifest) -> str:
    literal = f"--from-literal={key}={json.dumps(document)}"
    return shlex.join(["kubectl", "-n", operator.namespace, "create", "configmap", name, literal])


def _format_patch_command(operator: GpuOperator, spec: Manifest) -> str:
    target = ["clusterpolicy", get_name(operator.policy)]
    return shlex.join(["kubectl", "patch", *target, "--type", "merge", "-p", json.dumps({"spec": spec})])
