"""A real cluster. Nothing outside this package imports the Kubernetes client, which takes a second to load."""

from scheduling.clusters.kubernetes.backend import KubernetesBackend
from scheduling.clusters.kubernetes.config import KubernetesConfig

__all__ = ["KubernetesBackend", "KubernetesConfig"]
