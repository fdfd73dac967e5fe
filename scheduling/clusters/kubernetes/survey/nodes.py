"""GPU models and topology, from the nodes' labels."""

from collections import Counter
from collections.abc import Mapping, Sequence

from scheduling.clusters.kubernetes.contents import Labels, labels_of
from scheduling.clusters.kubernetes.inventory import scaled
from scheduling.manifests.names import GPU, Manifest
from tenants.topologies import PRESETS, levels_of


class Fleet:
    def __init__(self, gpu_nodes: Sequence[Manifest], model_label: str) -> None:
        self._nodes, self._model_label = gpu_nodes, model_label
        self.labelled = Counter(key for node in gpu_nodes for key, value in labels_of(node).items() if value)
        self.gpus = self.gpus_with({})

    def gpus_with(self, wanted: Labels) -> dict[str, int]:
        """By model, on the nodes that have these labels."""
        gpus: Counter[str] = Counter()
        for node in self._nodes:
            labels = labels_of(node)
            if labels.get(self._model_label) and wanted.items() <= labels.items():
                gpus[labels[self._model_label]] += scaled(node["status"]["allocatable"].get(GPU, 0), 1)
        return dict(sorted(gpus.items()))


def best_preset(fleet: Fleet) -> tuple[str, list[dict[str, str]]]:
    """The one whose labels are met most often, with only the levels that some node has."""
    preset = max(PRESETS, key=lambda name: sum(fleet.labelled[key] for key in PRESETS[name].values()))
    levels = [level for level in levels_of(preset) if fleet.labelled[level["label"]]]
    return (preset if levels else ""), levels


def split(amount: int, gpus: Mapping[str, int]) -> dict[str, int]:
    """Between models in proportion to their GPUs, in whole numbers that add up to the amount."""
    weights = gpus if any(gpus.values()) else dict.fromkeys(gpus, 1)
    exact = {model: divmod(amount * weight, sum(weights.values())) for model, weight in weights.items()}
    left = amount - sum(whole for whole, _ in exact.values())
    rounded_up = sorted(exact, key=lambda model: -exact[model][1])[:left]
    return {model: whole + (model in rounded_up) for model, (whole, _) in exact.items()}
