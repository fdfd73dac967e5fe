"""How to reach one cluster and how to read it."""

from dataclasses import dataclass

from scheduling.manifests.desired import Dialect

QUEUEINGS = ("native", "kueue", "volcano")


@dataclass(frozen=True)
class KubernetesConfig:
    owner: str  # a label value; Fairway sees, changes and deletes only what carries it
    queueing: str = "native"
    kubeconfig: str = ""  # a path; "" uses the service account of the portal's own pod
    context: str = ""  # "" is the kubeconfig's current context
    topology_labels: tuple[str, ...] = ()  # a node label per level, widest first
    model_label: str = "nvidia.com/gpu.product"
    timeout_s: float = 10  # for each request
    external_refresh_s: float = 10  # has no effect: other people's pods are read along with ours
    reservation_patience_s: float = 120  # how long Kueue may withhold quota before that counts as a refusal
    watch: bool = False  # keep mirrors in threads, as a worker does, rather than list for each observation
    queueing_namespace: str = ""  # where Kueue or Volcano runs; "": its usual
    dra: str = ""  # what quotas count under DRA; "": the device plugin gives out the GPUs
    numa_topology: bool = False  # read NodeResourceTopologies

    def __post_init__(self) -> None:
        if self.queueing not in QUEUEINGS:
            raise ValueError(f"Queueing must be one of {', '.join(QUEUEINGS)}, not {self.queueing!r}.")

    @property
    def dialect(self) -> Dialect:
        return Dialect(self.owner, self.queueing, self.model_label, self.topology_labels, self.dra)
