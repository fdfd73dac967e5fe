"""The settings with which Kueue would fight the engine. Each mend follows the words "In the ConfigMap,"."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from scheduling.clusters.findings import Finding, problem, some, warning
from scheduling.clusters.kubernetes.client.contents import NAMESPACE_NAME, Labels
from scheduling.clusters.kubernetes.doctor.documents import Unreadable, items, setting
from scheduling.manifests.install.settings import KUEUE
from scheduling.manifests.names import GPU, Manifest
from scheduling.manifests.serialization import as_yaml
from scheduling.manifests.workload.dra import kueue_mappings
from scheduling.pods.affinity import SELECTOR_OPERATORS, selects
from tenants.hardware.accelerators import MIG_PREFIX, is_slice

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
class Surroundings:
    team_namespaces: Mapping[str, Labels]
    other_namespaces: Mapping[str, Labels]
    kinds: frozenset[str]  # which of FRAMEWORKS and RayCluster the cluster serves
    gate_flags: str = ""  # the value of --feature-gates
    namespace: str = "kueue-system"
    dra: str = ""  # what quotas count under DRA
    gpu_resources: Collection[str] = ()  # the pools' names for other vendors' GPUs


def judge(config: Manifest, around: Surroundings) -> Iterator[Finding]:
    """Raises Unreadable. A setting that is absent has Kueue's default."""
    yield from _pods_ready(config, around)
    yield from _reach(config, around)
    yield from _resources(config, around)
    yield from _mappings(config, around)
    yield from _integrations(config, around)
    yield from _retention(config)


def _wanted(key: str) -> str:
    return as_yaml({key: KUEUE[key]}).rstrip()


def _pods_ready(config: Manifest, around: Surroundings) -> Iterator[Finding]:
    by_flag = f"{GATE}=true".lower() in around.gate_flags.replace(" ", "").lower().split(",")
    if by_flag or setting(config, f"featureGates.{GATE}", False):
        return
    found = "waitForPodsReady is on, as it is by default, so Kueue would evict and requeue jobs by itself."
    if around.gate_flags:  # Kueue refuses to start with gates in both places
        mend = f"leave featureGates out, and add {GATE}=true to --feature-gates in the Deployment."
        yield problem("kueue.wait_for_pods_ready", found, mend)
    else:
        yield problem("kueue.wait_for_pods_ready", found, "set:", _wanted("featureGates"))


def _reach(config: Manifest, around: Surroundings) -> Iterator[Finding]:
    manages_all = setting(config, "manageJobsWithoutQueueName", False)
    if not manages_all:
        yield problem(
            "kueue.unlabelled_jobs",
            "manageJobsWithoutQueueName is off, so Kueue does not hold a job that has no queue's name.",
            "set both of these. Kueue ignores every namespace that the selector leaves out, so widen it for any "
            "that must keep their own queues:",
            f"{_wanted('manageJobsWithoutQueueName')}\n{_wanted(SELECTOR)}",
        )
    but_system = {"key": NAMESPACE_NAME, "operator": "NotIn", "values": ["kube-system", around.namespace]}
    selector = setting(config, SELECTOR, {"matchExpressions": [but_system]})
    try:
        if any(test["operator"] not in SELECTOR_OPERATORS for test in selector.get("matchExpressions") or ()):
            raise Unreadable(f"{SELECTOR} is not a label selector.")
        left_out = [name for name, labels in around.team_namespaces.items() if not selects(selector, labels)]
        others = [name for name, labels in around.other_namespaces.items() if selects(selector, labels)]
    except (AttributeError, KeyError, TypeError):
        raise Unreadable(f"{SELECTOR} is not a label selector.") from None
    if left_out:
        found = f"{SELECTOR} leaves out Fairway's namespaces ({some(left_out)}), so no job would start in them."
        yield problem("kueue.namespace_selector", found, "make it cover them, as this does:", _wanted(SELECTOR))
    if manages_all and others:
        yield warning(
            "kueue.other_namespaces",
            f"Kueue also suspends jobs with no queue's name in namespaces that are no team's: {some(others)}.",
            "narrow the selector, unless each of them has a LocalQueue named default:",
            _wanted(SELECTOR),
        )


def _resources(config: Manifest, around: Surroundings) -> Iterator[Finding]:
    prefixes = tuple(items(config, "resources.excludeResourcePrefixes", str))
    gpus = {GPU, *around.gpu_resources}
    names = (*gpus, MIG_PREFIX)
    if hiding := [prefix for prefix in prefixes if is_slice(prefix) or any(name.startswith(prefix) for name in names)]:
        found = f"excludeResourcePrefixes hides GPUs with {some(map(repr, hiding))}, so jobs for them skip the queue."
        yield problem("kueue.gpus_excluded", found, "take that out of resources.excludeResourcePrefixes.")
    if setting(config, "resources.quotaCheckStrategy", "BlockUndeclared") != "BlockUndeclared":
        found = (
            "quotaCheckStrategy is not BlockUndeclared, so a job that asks for an unlisted resource skips the queue."
        )
        yield problem("kueue.quota_check", found, "remove resources.quotaCheckStrategy.")
    if inputs := gpus & {setting(change, "input", "") for change in items(config, "resources.transformations", dict)}:
        found = f"A transformation turns {some(inputs)} into resources that Fairway's queues do not cover."
        yield problem("kueue.gpus_transformed", found, "take it out of resources.transformations.")


def _mappings(config: Manifest, around: Surroundings) -> Iterator[Finding]:
    if not around.dra:
        return
    path, wanted = "resources.deviceClassMappings", kueue_mappings(around.dra)
    present = _charges(items(config, path, dict))
    if wrong := [name for name, charge in _charges(wanted).items() if present.get(name) != charge]:
        found = f"Kueue does not count {some(wrong)} by {around.dra} as Fairway's queues do, so no job for it starts."
        snippet = as_yaml({"resources": {"deviceClassMappings": wanted}}).rstrip()
        yield problem("kueue.device_classes", found, f"map those classes only so, in {path}:", snippet)


def _charges(mappings: Sequence[Manifest]) -> dict[str, tuple[str, ...]]:
    """By DeviceClass, each resource that it is charged to, and the counters by which."""
    charges: dict[str, tuple[str, ...]] = {}
    for mapping in mappings:
        sources = items(mapping, "sources", dict)
        counters = [setting(source, f"counter.{part}", "") for source in sources for part in ("driver", "name")]
        for name in items(mapping, "deviceClassNames", str):
            charges[name] = (*charges.get(name, ()), setting(mapping, "name", ""), *counters)
    return charges


def _integrations(config: Manifest, around: Surroundings) -> Iterator[Finding]:
    frameworks = set(items(config, "integrations.frameworks", str) or ["batch/job"])
    needed = {"Job": "batch/job"} | {kind: name for kind, name in FRAMEWORKS.items() if kind in around.kinds}
    if off := {kind: name for kind, name in needed.items() if name not in frameworks}:
        found = f"Kueue's integration is off for {some(off)}, so such a job is not held and started as a whole."
        yield problem("kueue.integrations", found, f"add {some(off.values())} to integrations.frameworks.")
    if frameworks.isdisjoint(IMPLY_POD):
        found = "Kueue's integration is off for Pod, so a bare pod that asks for GPUs is refused, and not queued."
        yield warning("kueue.pod_integration", found, "add pod to integrations.frameworks.")
    if FRAMEWORKS["RayJob"] in frameworks and "RayJob" in around.kinds and "RayCluster" not in around.kinds:
        found = "ray.io/rayjob is on, and the cluster has no RayCluster CRD. Kueue exits within minutes."
        yield problem("kueue.ray_cluster", found, "keep ray.io/rayjob only if you install that CRD.")


def _retention(config: Manifest) -> Iterator[Finding]:
    path = "objectRetentionPolicies.workloads"
    if setting(config, f"{path}.afterDeactivatedByKueue", ""):
        found = (
            "Kueue deletes a job some time after it deactivates its Workload. Fairway parks preempted jobs as "
            "deactivated Workloads. Kueue 0.19 tells those from its own only by the reason of their eviction."
        )
        yield warning("kueue.deactivated_retention", found, f"remove {path}.afterDeactivatedByKueue.")
    kept = setting(config, f"{path}.afterFinished", "")
    spans = re.findall(r"(\d{1,9}(?:\.\d+)?)(h|m(?!s)|s)", kept[:100])
    if kept and sum(float(amount) * SECONDS[unit] for amount, unit in spans) < SHORTEST_RETENTION_S:
        found = "Kueue deletes a finished Workload so soon that Fairway may miss how a job made with kubectl ended."
        yield warning("kueue.finished_retention", found, f"raise {path}.afterFinished to 10m or more.")
