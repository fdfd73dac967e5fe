"""The settings with which Kueue and Volcano leave the decisions to the engine. An admin applies them, not Fairway."""

from scheduling.manifests.names import MANAGED
from scheduling.manifests.workload.dra import kueue_mappings
from scheduling.pods import Manifest
from tenants.hardware.accelerators import GPU_RESOURCE

# To be merged into Kueue's Configuration.
KUEUE: Manifest = {
    "featureGates": {"DisableWaitForPodsReady": True},
    "manageJobsWithoutQueueName": True,
    "managedJobsNamespaceSelector": {"matchLabels": {MANAGED: "true"}},
}

# The whole of volcano-scheduler.conf. No action evicts, and `capacity` stands in for `proportion`.
VOLCANO: Manifest = {
    "actions": "enqueue, allocate, backfill",
    "tiers": [
        {"plugins": [{"name": "priority"}, {"name": "gang", "enablePreemptable": False}, {"name": "conformance"}]},
        {
            "plugins": [
                {"name": "predicates"},
                {"name": "capacity", "enableHierarchy": True},
                {"name": "nodeorder"},
                {
                    "name": "binpack",
                    "arguments": {"binpack.resources": GPU_RESOURCE, f"binpack.resources.{GPU_RESOURCE}": 10},
                },
            ]
        },
    ],
}

BY_QUEUEING = {"kueue": KUEUE, "volcano": VOLCANO}


def get_required_settings(queueing: str, dra: str = "") -> Manifest:
    """Returns the settings that Kueue or Volcano needs. `dra` is what quotas count under DRA."""
    if queueing == "kueue" and dra:
        return KUEUE | {"resources": {"deviceClassMappings": kueue_mappings(dra)}}
    return BY_QUEUEING[queueing]
