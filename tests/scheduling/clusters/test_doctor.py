"""The doctor's checks, each as a pure function of a cluster's objects."""

from copy import deepcopy
from datetime import UTC, datetime

import pytest
import yaml

from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.doctor import kueue_settings, nodes, queues, volcano_settings
from scheduling.clusters.kubernetes.doctor.settings_files import UnreadableSettings, parse_settings
from scheduling.clusters.kubernetes.doctor.versions import check_version, get_image_tag
from scheduling.manifests.desired import DesiredPool
from scheduling.manifests.install.settings import KUEUE, VOLCANO
from scheduling.manifests.names import MANAGED
from tenants.hardware.accelerators import GPU_RESOURCE
from tests.support.builders.cluster_objects import (
    FRAMEWORKS,
    STOCK_VOLCANO,
    cluster_queue,
    cohort,
    flavor,
    node,
    volcano_queue,
)
from tests.support.doctor import finding_codes

NAME = "kubernetes.io/metadata.name"
ENVIRONMENT = {
    "team_namespaces": {"team-a": {NAME: "team-a", MANAGED: "true"}},
    "other_namespaces": {name: {NAME: name} for name in ("web", "kube-system")},
    "kinds": frozenset({"JobSet", "PyTorchJob", "RayJob", "RayCluster"}),
}
SELECTOR = "managedJobsNamespaceSelector"
NOW = datetime(2026, 1, 1, 12, tzinfo=UTC)


def check_kueue(changes, **environment):
    config = {**KUEUE, "integrations": {"frameworks": FRAMEWORKS}, **changes}
    return list(kueue_settings.check_config(config, kueue_settings.KueueEnvironment(**ENVIRONMENT | environment)))


def resources(*prefixes, **more):
    return {"resources": {"excludeResourcePrefixes": list(prefixes), **more}}


def frameworks(*names):
    return {"integrations": {"frameworks": list(names)}}


def retention(**spans):
    return {"objectRetentionPolicies": {"workloads": spans}}


def expression(key, operator, *values):
    return {SELECTOR: {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}}


@pytest.mark.parametrize(
    ("changes", "environment", "expected"),
    [
        ({}, {}, ""),
        ({"featureGates": None}, {}, "wait_for_pods_ready"),
        ({"featureGates": {"DisableWaitForPodsReady": False}}, {}, "wait_for_pods_ready"),
        ({"featureGates": None}, {"gate_flags": "MultiKueue=false,DisableWaitForPodsReady=true"}, ""),
        ({"featureGates": None}, {"gate_flags": "DisableWaitForPodsReady=false"}, "wait_for_pods_ready"),
        ({"manageJobsWithoutQueueName": None}, {}, "unlabelled_jobs"),
        ({SELECTOR: None}, {}, "other_namespaces?"),
        ({SELECTOR: {"matchLabels": {"queued": "yes"}}}, {}, "namespace_selector"),
        (expression(NAME, "In", "team-a"), {}, ""),
        (expression(NAME, "NotIn", "team-a", "web", "kube-system"), {}, "namespace_selector"),
        (expression(MANAGED, "Exists"), {}, ""),
        (expression(MANAGED, "DoesNotExist"), {}, "namespace_selector other_namespaces?"),
        (resources("nvidia"), {}, "gpus_excluded"),
        (resources(""), {}, "gpus_excluded"),
        (resources("nvidia.com/mig-"), {}, "gpus_excluded"),
        (resources("amd.com/"), {}, ""),
        ({"resources": None}, {}, ""),
        (resources("cpu", "memory", "rdma/"), {}, ""),
        (resources(quotaCheckStrategy="IgnoreUndeclared"), {}, "quota_check"),
        (resources("nvidia.com/hostdev", "amd.com/"), {}, ""),
        (resources("amd.com/"), {"gpu_resources": ["amd.com/gpu"]}, "gpus_excluded"),
        (resources(quotaCheckStrategy="BlockUndeclared"), {}, ""),
        (resources(transformations=[{"input": GPU_RESOURCE, "strategy": "Replace"}]), {}, "gpus_transformed"),
        (resources(transformations=[{"input": "example.com/fpga"}]), {}, ""),
        (frameworks(*FRAMEWORKS[1:]), {}, "integrations"),
        (frameworks("batch/job", "pod"), {"kinds": frozenset({"JobSet"})}, "integrations"),
        (frameworks("batch/job", "pod"), {"kinds": frozenset({"PyTorchJob"})}, "integrations"),
        (frameworks("batch/job", "pod"), {"kinds": frozenset({"RayJob"})}, "integrations"),
        (frameworks("batch/job", "deployment"), {"kinds": frozenset()}, ""),
        ({"integrations": None}, {"kinds": frozenset()}, "pod_integration?"),
        ({}, {"kinds": frozenset({"RayJob"})}, "ray_cluster"),
        ({}, {"kinds": frozenset()}, ""),
        (retention(afterDeactivatedByKueue="0s"), {}, "deactivated_retention?"),
        (retention(afterFinished="9m59s"), {}, "finished_retention?"),
        (retention(afterFinished="900ms"), {}, "finished_retention?"),
        (retention(afterFinished="0.5h"), {}, ""),
    ],
)
def test_each_conflicting_kueue_setting_has_its_finding(changes, environment, expected):
    assert finding_codes(check_kueue(changes, **environment)) == expected


def test_applying_the_findings_snippets_fixes_a_default_kueue():
    stock = dict.fromkeys(KUEUE)
    snippets = [yaml.safe_load(finding.snippet) for finding in check_kueue(stock)]
    assert len(snippets) == 2
    assert check_kueue(stock | {key: value for snippet in snippets for key, value in snippet.items()}) == []


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"featureGates": ["DisableWaitForPodsReady"]}, "featureGates is not a mapping"),
        ({"manageJobsWithoutQueueName": "true"}, "is not true or false"),
        (resources(7), "an item of resources.excludeResourcePrefixes is not text"),
        (expression(NAME, "Near", "a"), "is not a label selector"),
        ({SELECTOR: {"matchLabels": ["a"]}}, "is not a label selector"),
    ],
)
def test_kueue_settings_of_the_wrong_shape_are_unreadable(changes, cause):
    with pytest.raises(UnreadableSettings, match=cause):
        check_kueue(changes)


@pytest.mark.parametrize("text", ["", "- secret", "a: [secret", "a: !!python/name:secret", "a: 2026-13-45", "[" * 600])
def test_a_malformed_settings_file_is_unreadable_and_is_not_quoted(text):
    with pytest.raises(UnreadableSettings) as caught:
        parse_settings(text)
    assert "secret" not in str(caught.value)


def volcano(actions=VOLCANO["actions"], without=None, **plugin):
    config = deepcopy(VOLCANO) | {"actions": actions}
    for tier in config["tiers"]:
        tier["plugins"] = [each for each in tier["plugins"] if each["name"] not in (without, plugin.get("name"))]
    config["tiers"][0]["plugins"] += [plugin] * bool(plugin)
    return config


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (VOLCANO, ""),
        (parse_settings(STOCK_VOLCANO), "proportion overcommit capacity binpack?"),
        *((volcano(f"allocate,{name}"), "evicts") for name in ("preempt", "reclaim", "gangpreempt", "gangreclaim")),
        (volcano("enqueue, allocate, shuffle"), "evicts"),
        (volcano("enqueue, backfill"), "actions"),
        (volcano("allocate, pack"), "actions"),
        *((volcano(name=name), name) for name in ("proportion", "overcommit", "rescheduling", "tdm", "capacity")),
        *((volcano(without=name), name) for name in ("capacity", "gang", "predicates")),
        (volcano(name="gang", enableJobReady=False), "gang"),
        (volcano(name="predicates", enablePredicate=False), "predicates"),
        (volcano(without="binpack", name="gpupack"), "gpupack? binpack?"),
        (volcano(name="binpack", arguments={"binpack.resources": "nvidia.com/gpu.shared"}), "binpack?"),
        (volcano(name="binpack", arguments={"binpack.resources": f"example.com/fpga, {GPU_RESOURCE}"}), ""),
    ],
)
def test_each_conflicting_volcano_setting_has_its_finding(config, expected):
    assert finding_codes(volcano_settings.check_config(config)) == expected


@pytest.mark.parametrize(
    ("product", "text", "level"),
    [
        ("Kubernetes", "v1.34.3-gke.100", "ok"),
        ("Kubernetes", "v1.32.0", "warning"),
        ("Kubernetes", "v1.31.9", "problem"),
        ("Kueue", get_image_tag("registry.example.com:5000/kueue:v0.19.2@sha256:ab"), "ok"),
        ("Kueue", get_image_tag("registry.example.com:5000/kueue@sha256:12"), "warning"),
        ("Kueue", "v0.9.1", "problem"),
        ("Volcano", "v1.16.0", "warning"),
    ],
)
def test_an_old_version_is_a_problem_and_an_untested_one_a_warning(product, text, level):
    assert check_version(product, text).level == level


def inactive_since(time):
    state = {"type": "Active", "status": "False", "message": "Stopped", "lastTransitionTime": f"2026-01-01T{time}Z"}
    return cluster_queue("a", h100=8) | {"status": {"conditions": [state]}}


def preempting(**rules):
    return cluster_queue("a", spec={"preemption": {"withinClusterQueue": "Never", **rules}}, h100=8)


FLAVORS = [flavor("h100", "H100"), flavor("l4", "L4"), flavor("any")]


@pytest.mark.parametrize(
    ("findings", "expected"),
    [
        (queues.check_own_flavors([flavor("a")]), ""),
        (queues.check_own_flavors([flavor("a", topologyName="racks")]), "flavor_topology"),
        (queues.check_own_queues([preempting()], NOW), ""),
        (queues.check_own_queues([cluster_queue("a", h100=8, l4=8)], NOW), "several_flavors"),
        (queues.check_own_queues([preempting(reclaimWithinCohort="Any")], NOW), "preemption"),
        (queues.check_own_queues([preempting(borrowWithinCohort={"policy": "LowerPriority"})], NOW), "preemption"),
        (queues.check_own_queues([inactive_since("11:00:00")], NOW), "inactive_queues"),
        (queues.check_own_queues([inactive_since("11:59:58")], NOW), ""),
        (queues.check_shared_cohorts([cluster_queue("a", "theirs"), cohort("theirs")], {"ours"}), ""),
        (queues.check_shared_cohorts([cluster_queue("a", "ours")], {"ours"}), "shared_cohort"),
        (queues.check_shared_cohorts([cohort("theirs", "ours")], {"ours"}), "shared_cohort"),
        (queues.check_cohort_cycles({"a": "b", "b": "", "c": "b", "d": "implicit"}, {"a"}), ""),
        (queues.check_cohort_cycles({"tail": "a", "a": "b", "b": "a"}, {"a"}), "cohort_cycle"),
        (queues.check_cohort_cycles({"a": "a", "ours": ""}, {"ours"}), "cohort_cycle?"),
        (queues.check_competing_queues([cluster_queue("a", h100=8)], FLAVORS, [node("n")]), "rival_queues?"),
        (queues.check_competing_queues([cluster_queue("a", any=8)], FLAVORS, [node("n")]), "rival_queues?"),
        (queues.check_competing_queues([cluster_queue("a", l4=8)], FLAVORS, [node("n")]), ""),
        (queues.check_competing_queues([cluster_queue("a", resource="cpu", any=8)], FLAVORS, [node("n")]), ""),
        (
            queues.check_competing_queues(
                [cluster_queue("a", spec={"stopPolicy": "Hold"}, h100=8)], FLAVORS, [node("n")]
            ),
            "",
        ),
        (queues.check_volcano_queues([volcano_queue("a")], [volcano_queue("b", deserved=8)], {"a"}), ""),
        (
            queues.check_volcano_queues([volcano_queue("a") | {"status": {"state": "Closed"}}], [], {"a"}),
            "closed_queues",
        ),
        (queues.check_volcano_queues([], [volcano_queue("b", "a")], {"a"}), "shared_parent"),
        (queues.check_volcano_queues([], [volcano_queue("b", guarantee=4)], {"a"}), "rival_guarantees?"),
    ],
)
def test_each_edited_or_competing_queue_has_its_finding(findings, expected):
    assert finding_codes(findings) == expected


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        ([node("a", rack="1")], ""),
        ([], "none? empty_pool?"),
        ([node("a", rack="1"), node("b", model=None, rack="1")], "model_label?"),
        ([node("a", rack="1"), node("b")], "topology_label?"),
        ([node("a", "L4", rack="1")], "unpooled? empty_pool?"),
    ],
)
def test_each_missing_node_label_or_pool_has_its_finding(found, expected):
    config = KubernetesConfig("owner", topology_labels=("rack",))
    assert finding_codes(nodes.check_node_labels(found, [DesiredPool("h100", "H100", 8)], config)) == expected
