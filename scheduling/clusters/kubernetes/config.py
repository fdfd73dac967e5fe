"""The settings for reaching and reading one cluster."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from scheduling.manifests.desired import ClusterOptions
from tenants.hardware.accelerators import DEFAULT_MODEL_LABEL

QUEUEINGS = ("native", "kueue", "volcano")


@dataclass(frozen=True)
class VendorPool:
    """A pool whose GPUs have another resource name than NVIDIA's."""

    resource: str
    model: str
    selector: Mapping[str, str] = field(default_factory=dict, hash=False)
    since: str = ""  # when it was given the resource, as the API server writes times


@dataclass(frozen=True)
class KubernetesConfig:
    """One cluster's settings. It is hashable, since backends are cached by it."""

    owner: str  # a label value; Fairway sees, changes and deletes only what carries it
    queueing: str = "native"
    kubeconfig: str = ""  # a path; "" uses the service account of the portal's own pod
    context: str = ""  # "" is the kubeconfig's current context
    topology_labels: tuple[str, ...] = ()  # a node label per level, widest first
    model_label: str = DEFAULT_MODEL_LABEL
    timeout_s: float = 10  # for each request
    reservation_timeout_s: float = 120  # how long Kueue may withhold quota before that counts as a refusal
    watch: bool = False  # keep informers in threads, as a worker does, rather than list for each observation
    queueing_namespace: str = ""  # where Kueue or Volcano runs; "": its default namespace
    dra: str = ""  # what quotas count under DRA; "": the device plugin gives out the GPUs
    numa_topology: bool = False  # read NodeResourceTopologies
    # Only other vendors' pools, since a changed config lists the whole cluster again, and NVIDIA's nodes are read the
    # same way in any pool.
    pools: tuple[VendorPool, ...] = ()

    def __post_init__(self) -> None:
        if self.queueing not in QUEUEINGS:
            raise ValueError(f"Queueing must be one of {', '.join(QUEUEINGS)}, not {self.queueing!r}.")

    @property
    def gpu_resources(self) -> frozenset[str]:
        """The pools' own resource names, which `is_managed_gpu` takes as `declared`."""
        return frozenset(pool.resource for pool in self.pools)

    @property
    def manifest_options(self) -> ClusterOptions:
        return ClusterOptions(self.owner, self.queueing, self.model_label, self.topology_labels, self.dra)
