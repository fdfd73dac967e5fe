"""The forms for clusters, pools and tiers."""

from django.conf import settings

from tenants.forms.edits import PlatformForm
from tenants.models import Cluster, Pool, Tier
from tenants.specs.fleet import ClusterSpec, TierSpec
from tenants.specs.pools import AUTOSCALING_FIELDS, PoolSpec

NAME_HINT = "Lower-case letters, digits and hyphens. It cannot change later."


class ClusterForm(PlatformForm[Cluster]):
    spec = ClusterSpec
    fixed = ("name", "backend")
    omitted = ("mode",)  # it is changed on the cluster's page, beside what the change would write
    layout = {
        "Cluster": ("name", "backend"),
        "Simulated fleet": ("fleet",),
        "Kubernetes": ("queueing", "queueing_namespace", "kubeconfig", "context", "model_label", "launch_rate"),
        "GPUs": ("allocation", "dra_quota", "numa_topology"),
        "Telemetry": ("prometheus_url", "prometheus_token_file", "prometheus_selector"),
        "Topology": ("topology",),
    }
    labels = {
        "fleet": "Node groups",
        "topology": "Levels",
        "model_label": "GPU model label",
        "dra_quota": "DRA quota",
        "numa_topology": "NUMA topology",
        "prometheus_url": "Prometheus URL",
    }
    hints = {
        "name": NAME_HINT,
        "backend": "A simulated cluster needs no hardware, and runs no real program.",
        "fleet": "One row for each GPU model, such as H100-80GB. GPUs, CPU and memory are per node; "
        "left empty, a node has 16 CPUs and 128Gi for each GPU. Inside takes words such as numa-2 nvswitch pcie-5. "
        "Labels and resources take pairs, such as a=1,b=2. For nodes without GPUs, give 0 and no model. "
        "Clear a row to remove it.",
        "queueing": "With Kueue or Volcano, each quota is also held in the cluster as a backstop.",
        "context": "Of that kubeconfig; its current one if empty.",
        "model_label": "The node label that names a node's GPU model.",
        "topology": "Widest first, each with the node label that names it. Gangs are kept in the fewest of each. "
        "For a Kubernetes cluster, its page offers the levels that it finds on the nodes.",
    }


class PoolForm(PlatformForm[Pool]):
    spec = PoolSpec
    fixed = ("name", "cluster", "model")
    layout = {
        "Pool": ("name", "cluster", "model", "selector", "size", "rate"),
        "Workers": ("resource", "per_gpu", "pod"),
        "Sharing": ("moves", "fair_share_preemption", "idle_bars_borrowing"),
        "Queue": ("rack_slowdown", "starvation_threshold", "half_life"),
        "Slices": ("mixes_teams", "auto_layouts"),
        "Autoscaling": AUTOSCALING_FIELDS,
    }
    labels = {
        "model": "GPU model",
        "selector": "Node selector",
        "resource": "GPU resource",
        "rate": f"Rate ({settings.FAIRWAY_CURRENCY} per GPU-hour)",
        "auto_layouts": "Apply recommended layouts",
        "rack_slowdown": "Slowdown across racks",
        "half_life": "Half-life of past use",
        "max_size": "Maximum size",
        "grow_after": "Ask after",
        "grow_deadline": "Give up after",
    }
    hints = {
        "name": NAME_HINT,
        "model": "As the cluster's nodes are labelled.",
        "selector": "Labels that its nodes must also have, one label=value a line. Pools of one model cannot overlap.",
        "resource": "The name under which pods request its GPUs, such as amd.com/gpu.",
        "per_gpu": "What each worker also gets for each of its GPUs, one resource=amount a line.",
        "pod": "Part of a pod template, in YAML, laid over each worker that has GPUs. Its main container is named "
        "worker. What it grants, such as IPC_LOCK or a host path, every team with quota here gets.",
    }
    examples = {
        "name": "h100",
        "model": "H100-80GB",
        "selector": "topology.kubernetes.io/zone=east-1a",
        "per_gpu": "vpc.amazonaws.com/efa=4",
        "pod": "spec: {runtimeClassName: nvidia}",
    }


class TierForm(PlatformForm[Tier]):
    spec = TierSpec
    fixed = ("name",)
    layout = {
        "Tier": ("name", "priority", "preemptible", "can_borrow"),
        "Times": ("grace", "min_run", "max_run", "idle_timeout"),
    }
    labels = {"min_run": "Minimum run", "max_run": "Maximum run"}
    hints = {
        "name": NAME_HINT,
        "priority": "Higher goes first. It counts only inside a team.",
        "preemptible": "Its jobs can be stopped for others.",
        "can_borrow": "Its jobs can run above their team's guarantee.",
        "grace": "The time to save after a notice, such as 5m.",
        "min_run": "How long a job is spared after it starts, unless a reclaim needs it.",
        "max_run": "Of each attempt; no limit if empty.",
        "idle_timeout": "A job whose GPUs are idle for this long is warned, and then stopped. "
        "If empty, only interactive jobs are, after 2h.",
    }
