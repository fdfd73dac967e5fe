"""Building a pod template in layers, and reading what it asks for."""

import pytest

from scheduling.pods.affinity import is_one_per_node, required_terms, tolerates
from scheduling.pods.merge import merged
from scheduling.pods.references import Reference, references
from scheduling.pods.requests import pod_requests
from scheduling.snapshot.eligibility import Eligibility, NodeFacts
from tenants.formats.labels import REQUIRED
from tenants.formats.units import parse_quantity


def container(name="worker", **requests):
    return {"name": name, "resources": {"requests": requests}}


def requiring(*terms):
    alternatives = [{"matchExpressions": [{"key": k, "operator": op, "values": v}]} for k, op, v in terms]
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": alternatives}}}}


@pytest.mark.parametrize(
    ("text", "scale", "amount"),
    [("5Gi", 1, 5 * 2**30), ("250m", 1000, 250), ("1e3", 1, 1000), ("1E", 1, 2**53), ("0.1", 1, 1), ("12k", 1, 12_000)],
)
def test_quantities_are_read_as_kubernetes_reads_them(text, scale, amount):
    assert parse_quantity(text, scale) == amount


@pytest.mark.parametrize("text", ["", "5 Gi", "5GB", "-1", "1K", "nan"])
def test_a_quantity_that_kubernetes_would_refuse_is_refused(text):
    with pytest.raises(ValueError, match="not a Kubernetes quantity"):
        parse_quantity(text)


def test_a_layer_merges_containers_by_name_and_replaces_a_variable_whole():
    below = {"containers": [{"name": "worker", "image": "a", "env": [{"name": "A", "value": "1"}]}]}
    variable = {"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
    above = {"containers": [{"name": "proxy"}, {"name": "worker", "env": [variable]}]}
    assert merged(below, above)["containers"] == [
        {"name": "worker", "image": "a", "env": [variable]},
        {"name": "proxy"},
    ]
    assert below["containers"][0]["env"] == [{"name": "A", "value": "1"}]


def test_a_node_must_satisfy_the_affinity_of_both_layers():
    spec = merged(requiring(("zone", "In", ["a"]), ("zone", "In", ["b"])), requiring(("spot", "DoesNotExist", [])))
    nodes = [{"zone": "a"}, {"zone": "b"}, {"zone": "c"}, {"zone": "a", "spot": "yes"}]
    facts = [NodeFacts(str(index), "H100", labels, (), ()) for index, labels in enumerate(nodes)]
    assert Eligibility(facts, []).of(spec)[0] == {"0", "1"}


def test_the_terms_of_many_volumes_are_tried_in_turn_and_not_multiplied_out():
    nodes = [NodeFacts(zone, "H100", {"zone": zone}, (), ()) for zone in "abc"]
    volumes = [required_terms(requiring(("zone", "In", ["a"]), ("zone", "In", ["b", str(n)]))) for n in range(64)]
    assert Eligibility(nodes, []).of(requiring(("zone", "NotIn", ["a"])), volumes)[0] == {"b"}


def test_a_pod_requests_the_greater_of_its_start_up_and_its_steady_state():
    sidecar = container("proxy", cpu="1") | {"restartPolicy": "Always"}
    spec = {"initContainers": [sidecar, container("fetch", cpu="8")], "containers": [container(cpu="4", memory="9")]}
    assert pod_requests(spec, {"memory": 2}) == {"cpu": 9000, "memory": 11, "pods": 1}


def test_a_toleration_covers_a_taint_only_with_its_value_and_effect():
    taint = {"key": "spot", "value": "yes", "effect": "NoSchedule"}
    tolerations = [{"operator": "Exists"}, taint, taint | {"value": "no"}, taint | {"effect": "NoExecute"}]
    assert [tolerates([each], taint) for each in tolerations] == [True, True, False, False]


def test_a_host_port_or_anti_affinity_to_its_own_pods_means_one_worker_a_node():
    def apart_from(app):
        term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": app}}}
        return {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}

    listening = {"containers": [{"name": "worker", "ports": [{"containerPort": 80}]}]}
    specs = [{}, {"hostNetwork": True}, apart_from("own"), apart_from("other")]
    templates = ({"metadata": {"labels": {"app": "own"}}, "spec": listening | spec} for spec in specs)
    assert list(map(is_one_per_node, templates)) == [False, True, True, False]


def test_a_pod_refers_to_all_that_it_does_not_mark_as_optional():
    spec = {
        "serviceAccountName": "reader",
        "imagePullSecrets": [{"name": "registry"}],
        "volumes": [
            {"persistentVolumeClaim": {"claimName": "data"}},
            {"configMap": {"name": "extra", "optional": True}},
            {"projected": {"sources": [{"configMap": {"name": "settings", "items": [{"key": "a", "path": "a"}]}}]}},
        ],
        "initContainers": [{"envFrom": [{"secretRef": {"name": "hub"}}]}],
        "containers": [{"env": [{"valueFrom": {"secretKeyRef": {"name": "hub", "key": "TOKEN"}}}]}],
    }
    assert references(spec) == [
        Reference("ServiceAccount", "reader"),
        Reference("PersistentVolumeClaim", "data"),
        Reference("ConfigMap", "settings", "a"),
        Reference("Secret", "hub"),
        Reference("Secret", "hub", "TOKEN"),
    ]
