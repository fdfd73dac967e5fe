"""Builds a layout's configs for NVIDIA's mig-parted and device plugin."""

from collections import Counter, defaultdict

from scheduling.manifests.names import PREFIX
from scheduling.pods import Manifest
from tenants.hardware.accelerators import GPU_RESOURCE
from tenants.hardware.mig_layouts import Layout, Mix

# An admin creates these two ConfigMaps in the GPU Operator's namespace. Fairway writes only its own entries in them.
MIG_MAP, PLUGIN_MAP = "fairway-mig-layouts", "fairway-device-plugin"
MIG_FILE = "config.yaml"

MIG_CONFIG, MIG_STATE = "nvidia.com/mig.config", "nvidia.com/mig.config.state"
MIG_CAPABLE = "nvidia.com/mig.capable"
PLUGIN_CONFIG = "nvidia.com/device-plugin.config"
ALL_DISABLED = "all-disabled"  # what the Operator labels a new node with
CORDONED_BY = PREFIX + "cordoned-by"  # an annotation on a Node


def config_prefix(owner: str) -> str:
    """Returns how the names of this portal's configs begin."""
    return f"fairway-{owner[:8]}-"


def mig_entry(layout: Layout) -> list[Manifest]:
    """Returns a layout's mig-parted config. It names every GPU, since mig-parted leaves an unnamed one as it is."""
    if not layout.has_mig:
        return [{"devices": "all", "mig-enabled": False}]
    cards: dict[Mix, list[int]] = defaultdict(list)
    for index, mix in enumerate(layout.mixes):
        cards[mix].append(index)
    return [
        {"devices": indices, "mig-enabled": bool(mix), **({"mig-devices": dict(Counter(mix))} if mix else {})}
        for mix, indices in cards.items()
    ]


def plugin_entry(layout: Layout) -> Manifest:
    """Returns a layout's device plugin config.

    Time slices are renamed, so that a job that asks for a whole GPU never gets one.
    """
    entry: Manifest = {"version": "v1", "flags": {"migStrategy": "mixed"}}
    if layout.replicas:
        resources = [{"name": GPU_RESOURCE, "replicas": layout.replicas}]
        entry["sharing"] = {
            "timeSlicing": {"renameByDefault": True, "failRequestsGreaterThanOne": True, "resources": resources}
        }
    return entry
