"""Builds kubeconfigs for servers on loopback, and Kubernetes backends that use them."""

import json

from scheduling.clusters.kubernetes.backend import KubernetesBackend
from scheduling.clusters.kubernetes.config import KubernetesConfig
from tests.support.builders.desired_state import OWNER

TOKEN = "s3cr3t-credential"


def kubeconfig(port, token=TOKEN):
    return json.dumps(
        {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": f"http://127.0.0.1:{port}"}}],
            "users": [{"name": "test", "user": {"token": token}}],
        }
    )


def backend_for(tmp_path, text, **settings):
    (tmp_path / "kubeconfig").write_text(text)
    return KubernetesBackend(KubernetesConfig(OWNER, kubeconfig=str(tmp_path / "kubeconfig"), **settings))
