"""Renders the chart with the real Helm."""

import json
import subprocess

import yaml

from tests.support.external import ROOT, program

CHART = ROOT / "deploy/chart"
NAMESPACE = "fairway"
COMPONENTS = ("web", "worker", "beat", "migrate")
HOST = "fairway.example.com"
FULL = {
    "image": {"repository": "team/fairway", "tag": "1.2", "pullSecrets": ["registry"]},
    "existingSecret": "settings",
    "publicUrl": f"https://{HOST}/",
    "extraHosts": ["gpus.example.com"],
    "rbac": {"queueing": "kueue"},
    "web": {"replicas": 3, "address": "[::]"},
    "worker": {
        "kubeconfigs": {"east": "east-access", "west": "west-access"},
        "serviceAccountAnnotations": {"example.com/role": "fairway"},
    },
    "service": {"port": 8080, "annotations": {"example.com/internal": "true"}},
    "ingress": {"enabled": True, "className": "proxy", "tlsSecret": "tls", "annotations": {"example.com/a": "1"}},
    "extraEnv": [{"name": "FAIRWAY_CYCLE_SECONDS", "value": "2"}],
    "extraVolumes": [{"name": "authority", "configMap": {"name": "authority"}}],
    "extraVolumeMounts": [{"name": "authority", "mountPath": "/etc/authority"}],
    "podAnnotations": {"example.com/b": "2"},
    "priorityClassName": "system-cluster-critical",
    "nodeSelector": {"example.com/pool": "system"},
    "tolerations": [{"key": "system", "operator": "Exists"}],
    "affinity": {
        "nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {
                "nodeSelectorTerms": [{"matchExpressions": [{"key": "nvidia.com/gpu", "operator": "DoesNotExist"}]}]
            }
        }
    },
}


def render(values):
    command = [program("helm"), "template", "fairway", CHART, "--namespace", NAMESPACE, "--values", "-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


class Rendered:
    def __init__(self, values=None):
        done = render(values or {})
        assert done.returncode == 0, done.stderr
        self.objects = list(filter(None, yaml.safe_load_all(done.stdout)))

    def all(self, kind):
        return [found for found in self.objects if found["kind"] == kind]

    def one(self, kind):
        (found,) = self.all(kind)
        return found

    def template(self, component):
        """Returns the pod template of web, worker, beat or migrate."""
        workloads = self.all("Deployment") + self.all("Job")
        (found,) = (each for each in workloads if each["metadata"]["name"] == f"fairway-{component}")
        return found["spec"]["template"]
