"""Reads the settings of NVIDIA's GPU Operator on which layouts depend."""

from dataclasses import dataclass
from typing import Any

import yaml

from scheduling.clusters.capabilities import PartitioningError
from scheduling.clusters.kubernetes.client.api import Api
from scheduling.clusters.kubernetes.client.connection import NotFound
from scheduling.clusters.kubernetes.client.kinds import CLUSTER_POLICIES, CONFIG_MAPS
from scheduling.manifests.partitioning import MIG_FILE, MIG_MAP, PLUGIN_MAP
from scheduling.manifests.serialization import from_yaml
from scheduling.pods import Manifest

DEFAULT_NAMESPACE = "gpu-operator"


@dataclass(frozen=True)
class GpuOperator:
    """The GPU Operator's ClusterPolicy.

    Its methods raise PartitioningError if it is not set up for Fairway's layouts.
    """

    api: Api
    policy: Manifest

    @classmethod
    def find(cls, api: Api) -> "GpuOperator":
        try:
            policies = list(api.list(CLUSTER_POLICIES))
        except NotFound:
            policies = []
        heeded = [policy for policy in policies if policy.get("status", {}).get("state") != "ignored"]
        if not heeded:
            raise PartitioningError("The cluster has no ClusterPolicy. Layouts need NVIDIA's GPU Operator.")
        return cls(api, heeded[0])

    @property
    def namespace(self) -> str:
        return str(self.policy.get("status", {}).get("namespace") or DEFAULT_NAMESPACE)

    def setting(self, path: str) -> Any:
        """Returns the value at a dotted path in the ClusterPolicy's spec, or None."""
        found = self.policy.get("spec")
        for key in path.split("."):
            found = (found or {}).get(key)
        return found

    def require_mixed(self) -> None:
        """Raises unless the MIG strategy is `mixed`, under which each profile is a resource of its own."""
        if (strategy := self.setting("mig.strategy")) != "mixed":
            raise PartitioningError(
                f"The ClusterPolicy's mig.strategy is {strategy or 'not set'}, and slices need mixed."
            )

    def mig_map(self) -> Manifest:
        if self.setting("migManager.enabled") is False:
            raise PartitioningError("The ClusterPolicy has migManager.enabled off.")
        return self._config_map("migManager", MIG_MAP)

    def plugin_map(self) -> Manifest:
        return self._config_map("devicePlugin", PLUGIN_MAP)

    def _config_map(self, component: str, name: str) -> Manifest:
        if (named := self.setting(f"{component}.config.name")) != name:
            raise PartitioningError(f"The ClusterPolicy's {component}.config.name is {named or 'not set'}, not {name}.")
        if (found := self.api.get(CONFIG_MAPS, name, self.namespace)) is None:
            raise PartitioningError(f"There is no ConfigMap {name} in {self.namespace}.")
        return found


def read_mig_configs(config_map: Manifest) -> dict[str, Any]:
    """Returns the configs in mig-parted's file, by name.

    Raises if it is unreadable, so that it is never overwritten.
    """
    try:
        document = from_yaml(config_map.get("data", {}).get(MIG_FILE, "")) or {}
        return {str(name): entry for name, entry in (document.get("mig-configs") or {}).items()}
    except (yaml.YAMLError, AttributeError):
        raise PartitioningError(f"The {MIG_FILE} in the ConfigMap {MIG_MAP} is not a mig-parted file.") from None
