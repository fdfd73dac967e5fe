"""The node labels by which cloud providers and NVIDIA's tools publish network topology, widest level first."""

PRESETS = {
    "gke": {
        "block": "cloud.google.com/gce-topology-block",
        "subblock": "cloud.google.com/gce-topology-subblock",
    },
    "eks": {
        "core": "topology.k8s.aws/network-node-layer-1",
        "spine": "topology.k8s.aws/network-node-layer-2",
        "leaf": "topology.k8s.aws/network-node-layer-3",
    },
    "coreweave": {
        "fabric": "ib.coreweave.cloud/fabric",
        "superpod": "ib.coreweave.cloud/superpod",
        "leafgroup": "ib.coreweave.cloud/leafgroup",
        "rack": "node.coreweave.cloud/rack",
        "nvlink": "ds.coreweave.com/nvlink.domain",
    },
    "nebius": {
        "fabric": "topology.nebius.com/gpu-cluster-id",
        "spine": "topology.nebius.com/tier-2",
        "leaf": "topology.nebius.com/tier-1",
        "nvlink": "topology.nebius.com/tier-0",
    },
    "topograph": {
        "core": "fabric.topograph.run/tier-2",
        "spine": "fabric.topograph.run/tier-1",
        "leaf": "fabric.topograph.run/tier-0",
        "nvlink": "accelerator.topograph.run/domain",
    },
    "topograph-0": {
        "core": "network.topology.nvidia.com/core",
        "spine": "network.topology.nvidia.com/spine",
        "leaf": "network.topology.nvidia.com/leaf",
        "nvlink": "network.topology.nvidia.com/accelerator",
    },
    "gfd": {"nvlink": "nvidia.com/gpu.clique"},
}


def preset_levels(preset: str) -> list[dict[str, str]]:
    return [{"level": level, "label": label} for level, label in PRESETS[preset].items()]
