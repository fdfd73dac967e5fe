"""Checks Kueue's settings for those that conflict with the engine.

Each fix begins in lower case, since the caller puts "In the ConfigMap NAME," before it.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from scheduling.clusters.findings import Finding, join_names, problem, warning
from scheduling.clusters.kubernetes.client.objects import Labels
from scheduling.clusters.kubernetes.doctor.settings_files import UnreadableSettings, get_items, get_setting
from scheduling.manifests.install.settings import KUEUE
from scheduling.manifests.names import NAMESPACE_NAME
from scheduling.manifests.serialization import as_yaml
from scheduling.manifests.workload.dra import kueue_mappings
from scheduling.pods import Manifest
from scheduling.pods.affinity import SELECTOR_OPERATORS, selects
from tenants.hardware.accelerators import GPU_RESOURCE, MIG_PREFIX, is_slice

GATE = "DisableWaitForPodsReady"
SELECTOR = "managedJobsNamespaceSelector"
FRAMEWORKS = {
    "JobSet": "jobset.x-k8s.io/jobset",
    "PyTorchJob": "kubeflow.org/pytorchjob",
    "MPIJob": "kubeflow.org/mpijob",
    "TrainJob": "trainer.kubeflow.org/trainjob",
    "RayJob": "ray.io/rayjob",
    "LeaderWorkerSet": "leaderworkerset.x-k8s.io/leaderworkerset",
}
IMPLY_POD = {"pod", "deployment", "statefulset", FRAMEWORKS["LeaderWorkerSet"]}
SECONDS = {"h": 3600, "m": 60, "s": 1}
SHORTEST_RETENTION_S = 600


@dataclass(frozen=True)
class KueueEnvironment:
    """The facts about a cluster, besides Kueue's settings file, on which these checks depend."""

    team_namespaces: Mapping[str, Labels]
    other_namespaces: Mapping[str, Labels]
    kinds: frozenset[str]  # which of FRAMEWORKS and RayCluster the cluster serves
    gate_flags: str = ""  # the value of --feature-gates
    namespace: str = "kueue-system"
    dra: str = ""  # what quotas count under DRA
    gpu_resources: Collection[str] = ()  # the pools' names for other vendors' GPUs


def check_config(config: Manifest, environment: KueueEnvironment) -> Iterator[Finding]:
    """Checks Kueue's Configuration, in which an absent setting has Kueue's default. Raises UnreadableSettings."""
    yield from _check_pods_ready(config, environment)
    yield from _check_managed_jobs(config, environment)
    yield from _check_resources(config, environment)
    yield from _check_device_mappings(config, environment)
    yield from _check_integrations(config, environment)
    yield from _check_retention(config)


def _format_required(key: str) -> str:
    """Returns one of the settings that Fairway requires, as YAML to copy."""
    return as_yaml({key: KUEUE[key]}).rstrip()


def _check_pods_ready(config: Manifest, environment: KueueEnvironment) -> Iterator[Finding]:
    """Checks that waitForPodsReady is off, by a feature gate in the file or on the command line."""
    by_flag = f"{GATE}=true".lower() in environment.gate_flags.replace(" ", "").lower().split(",")
    if by_flag or get_setting(config, f"featureGates.{GATE}", False):
        return
    found = "waitForPodsReady is on, as it is by default, so Kueue would evict and requeue jobs by itself."
    if environment.gate_flags:  # Kueue refuses to start with gates in both places
        fix = f"leave featureGates out, and add {GATE}=true to --feature-gates in the Deployment."
        yield problem("kueue.wait_for_pods_ready", found, fix)
    else:
        yield problem("kueue.wait_for_pods_ready", found, "set:", _format_required("featureGates"))


def _check_managed_jobs(config: Manifest, environment: KueueEnvironment) -> Iterator[Finding]:
    """Checks that Kueue holds every job in the teams' namespaces, and warns if it holds those of others."""
    manages_all = get_setting(config, "manageJobsWithoutQueueName", False)
    if not manages_all:
        yield problem(
            "kueue.unlabelled_jobs",
            "manageJobsWithoutQueueName is off, so Kueue does not hold a job that has no queue's name.",
            "set both of these. Kueue ignores every namespace that the selector leaves out, so widen it for any "
            "that must keep their own queues:",
            f"{_format_required('manageJobsWithoutQueueName')}\n{_format_required(SELECTOR)}",
        )
    but_system = {"key": NAMESPACE_NAME, "operator": "NotIn", "values": ["kube-system", environment.namespace]}
    selector = get_setting(config, SELECTOR, {"matchExpressions": [but_system]})
    try:
        if any(test["operator"] not in SELECTOR_OPERATORS for test in selector.get("matchExpressions") or ()):
            raise UnreadableSettings(f"{SELECTOR} is not a label selector.")
        left_out = [name for name, labels in environment.team_namespaces.items() if not selects(selector, labels)]
        others = [name for name, labels in environment.other_namespaces.items() if selects(selector, labels)]
    except (AttributeError, KeyError, TypeError):
        raise UnreadableSettings(f"{SELECTOR} is not a label selector.") from None
    if left_out:
        found = f"{SELECTOR} leaves out Fairway's namespaces ({join_names(left_out)}), so no job would start in them."
        yield problem(
            "kueue.namespace_selector", found, "make it cover them, as this does:", _format_required(SELECTOR)
        )
    if manages_all and others:
        yield warning(
            "kueue.other_namespaces",
            f"Kueue also suspends jobs with no queue's name in namespaces that are no team's: {join_names(others)}.",
            "narrow the selector, unless each of them has a LocalQueue named default:",
            _format_required(SELECTOR),
        )


def _check_resources(config: Manifest, environment: KueueEnvironment) -> Iterator[Finding]:
    """Checks that no setting hides GPUs from Kueue's quotas."""
    prefixes = tuple(get_items(config, "resources.excludeResourcePrefixes", str))
    gpus = {GPU_RESOURCE, *environment.gpu_resources}
    names = (*gpus, MIG_PREFIX)
    if hiding := [prefix for prefix in prefixes if is_slice(prefix) or any(name.startswith(prefix) for name in names)]:
        found = (
            f"excludeResourcePrefixes hides GPUs with {join_names(map(repr, hiding))}, so jobs for them skip the queue."
        )
        yield problem("kueue.gpus_excluded", found, "take that out of resources.excludeResourcePrefixes.")
    if get_setting(config, "resources.quotaCheckStrategy", "BlockUndeclared") != "BlockUndeclared":
        found = (
            "quotaCheckStrategy is not BlockUndeclared, so a job that asks for an unlisted resource skips the queue."
        )
        yield problem("kueue.quota_check", found, "remove resources.quotaCheckStrategy.")
    if inputs := gpus & {
        get_setting(change, "input", "") for change in get_items(config, "resources.transformations", dict)
    }:
        found = f"A transformation turns {join_names(inputs)} into resources that Fairway's queues do not cover."
        yield problem("kueue.gpus_transformed", found, "take it out of resources.transformations.")


def _check_device_mappings(config: Manifest, environment: KueueEnvironment) -> Iterator[Finding]:
    if not environment.dra:
        return
    path, desired = "resources.deviceClassMappings", kueue_mappings(environment.dra)
    present = _index_mappings(get_items(config, path, dict))
    if wrong := [name for name, charge in _index_mappings(desired).items() if present.get(name) != charge]:
        found = (
            f"Kueue does not count {join_names(wrong)} by {environment.dra} as Fairway's queues do, "
            "so no job for it starts."
        )
        snippet = as_yaml({"resources": {"deviceClassMappings": desired}}).rstrip()
        yield problem("kueue.device_classes", found, f"map those classes only so, in {path}:", snippet)


def _index_mappings(mappings: Sequence[Manifest]) -> dict[str, tuple[str, ...]]:
    """Returns, by DeviceClass, each resource that Kueue charges it to, followed by the counters that it uses."""
    charges: dict[str, tuple[str, ...]] = {}
    for mapping in mappings:
        sources = get_items(mapping, "sources", dict)
        counters = [get_setting(source, f"counter.{part}", "") for source in sources for part in ("driver", "name")]
        for name in get_items(mapping, "deviceClassNames", str):
            charges[name] = (*charges.get(name, ()), get_setting(mapping, "name", ""), *counters)
    return charges


def _check_integrations(config: Manifest, environment: KueueEnvironment) -> Iterator[Finding]:
    frameworks = set(get_items(config, "integrations.frameworks", str) or ["batch/job"])
    needed = {"Job": "batch/job"} | {kind: name for kind, name in FRAMEWORKS.items() if kind in environment.kinds}
    if off := {kind: name for kind, name in needed.items() if name not in frameworks}:
        found = f"Kueue's integration is off for {join_names(off)}, so such a job is not held and started as a whole."
        yield problem("kueue.integrations", found, f"add {join_names(off.values())} to integrations.frameworks.")
    if frameworks.isdisjoint(IMPLY_POD):
        found = "Kueue's integration is off for Pod, so a bare pod that asks for GPUs is refused, and not queued."
        yield warning("kueue.pod_integration", found, "add pod to integrations.frameworks.")
    if FRAMEWORKS["RayJob"] in frameworks and "RayJob" in environment.kinds and "RayCluster" not in environment.kinds:
        found = "ray.io/rayjob is on, and the cluster has no RayCluster CRD. Kueue exits within minutes."
        yield problem("kueue.ray_cluster", found, "keep ray.io/rayjob only if you install that CRD.")


def _check_retention(config: Manifest) -> Iterator[Finding]:
    """Warns if Kueue would delete Workloads that Fairway still needs."""
    path = "objectRetentionPolicies.workloads"
    if get_setting(config, f"{path}.afterDeactivatedByKueue", ""):
        found = (
            "Kueue deletes a job some time after it deactivates its Workload. Fairway parks preempted jobs as "
            "deactivated Workloads. Kueue 0.19 tells those from its own only by the reason of their eviction."
        )
        yield warning("kueue.deactivated_retention", found, f"remove {path}.afterDeactivatedByKueue.")
    kept = get_setting(config, f"{path}.afterFinished", "")
    spans = re.findall(r"(\d{1,9}(?:\.\d+)?)(h|m(?!s)|s)", kept[:100])
    if kept and sum(float(amount) * SECONDS[unit] for amount, unit in spans) < SHORTEST_RETENTION_S:
        found = "Kueue deletes a finished Workload so soon that Fairway may miss how a job made with kubectl ended."
        yield warning("kueue.finished_retention", found, f"raise {path}.afterFinished to 10m or more.")
