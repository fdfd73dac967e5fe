"""Checks Volcano's settings for those that conflict with the engine.

Each fix begins in lower case, since the caller puts "In the ConfigMap NAME," before it.
"""

from collections.abc import Iterator

from scheduling.clusters.findings import Finding, join_names, problem, warning
from scheduling.clusters.kubernetes.doctor.settings_files import get_items, get_setting
from scheduling.manifests.install.settings import VOLCANO
from scheduling.manifests.serialization import as_yaml
from scheduling.pods import Manifest
from tenants.hardware.accelerators import GPU_RESOURCE

EVICTING = {"preempt", "reclaim", "gangpreempt", "gangreclaim", "shuffle"}
HARMLESS = {"enqueue", "allocate", "backfill"}
UNWANTED = {
    "proportion": "caps queues by their weights, and not by Fairway's quotas",
    "overcommit": "holds back jobs by its own estimate of the cluster's room",
    "rescheduling": "evicts running pods",
    "tdm": "evicts pods from nodes by the time of day",
}
# The required plugins, each with the switch that it needs, that switch's default, and what happens without it.
NEEDED = {
    "capacity": ("enableHierarchy", False, "the tree of quotas is not enforced"),
    "gang": ("enableJobReady", True, "a gang can start in part"),
    "predicates": ("enablePredicate", True, "pods ignore the nodes that Fairway has chosen"),
}
OURS = {plugin["name"]: plugin for tier in VOLCANO["tiers"] for plugin in tier["plugins"]}


def check_config(config: Manifest) -> Iterator[Finding]:
    """Checks volcano-scheduler.conf. Raises UnreadableSettings."""
    yield from _check_actions({action.strip() for action in get_setting(config, "actions", "").split(",")})
    tiers = get_items(config, "tiers", dict)
    plugins = {get_setting(plugin, "name", ""): plugin for tier in tiers for plugin in get_items(tier, "plugins", dict)}
    for name, harm in UNWANTED.items():
        if name in plugins:
            yield problem(f"volcano.{name}", f"The plugin {name} {harm}.", "remove that plugin.")
    for name, (switch, default, harm) in NEEDED.items():
        if name not in plugins or not get_setting(plugins[name], switch, default):
            lack = f"has {switch} off" if name in plugins else "is missing"
            yield problem(
                f"volcano.{name}", f"The plugin {name} {lack}, so {harm}.", "list it as:", _format_plugin(name)
            )
    yield from _check_packing(plugins)


def _check_actions(actions: set[str]) -> Iterator[Finding]:
    required = f'actions: "{VOLCANO["actions"]}"'
    if evicting := actions & EVICTING:
        found = f"Volcano would evict pods by itself, with the actions {join_names(evicting)}."
        yield problem("volcano.evicts", found, "set:", required)
    if "allocate" not in actions:
        yield problem("volcano.actions", "The action allocate is missing, so no pod is bound.", "set:", required)
    elif unknown := actions - EVICTING - HARMLESS:
        found = (
            f"Volcano has no action {join_names(repr(action[:40]) for action in unknown)}, and rejects these settings."
        )
        yield problem("volcano.actions", found, "set:", required)


def _check_packing(plugins: dict[str, Manifest]) -> Iterator[Finding]:
    """Warns if Volcano does not pack GPUs. Fairway's own pods are pinned, so this affects only other people's."""
    if "gpupack" in plugins:
        found = "Volcano has no plugin named gpupack, so it packs nothing."
        yield warning("volcano.gpupack", found, "replace it with:", _format_plugin("binpack"))
    arguments: Manifest = get_setting(plugins.get("binpack", {}), "arguments", {})
    packed = arguments.get("binpack.resources")
    if not isinstance(packed, str) or GPU_RESOURCE not in [name.strip() for name in packed.split(",")]:
        found = "binpack does not pack GPUs, so other people's pods spread over nodes that gangs need whole."
        yield warning("volcano.binpack", found, "list it as:", _format_plugin("binpack"))


def _format_plugin(plugin: str) -> str:
    return as_yaml([OURS[plugin]]).rstrip()
