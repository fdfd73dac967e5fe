"""Part of a pod as people write it: its types, its shape and the fields that are reserved."""

from copy import deepcopy
from functools import reduce
from operator import getitem

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from rest_framework import serializers

from scheduling.manifests.names import run_name
from scheduling.pods import affinity
from scheduling.pods.merge import MERGE_KEYS, NETWORKS, merged
from scheduling.pods.requests import pod_requests
from scheduling.pods.roles import RoleTemplate
from scheduling.pods.sizing import PoolLayer, apply_pool_layer, fill_unset_resources
from tenants.errors import Invalid
from tenants.formats.documents import read_document, read_documents
from tenants.formats.labels import REQUIRED
from tenants.formats.scalars import resolve_scalars
from tenants.specs.pods import NodeLabels, Quantities, check_template


def read(text):
    return read_document(text.encode(), max_bytes=2**20).data


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        *(("1000", 1000), ("0644", 420), ("0o644", 420), ("0x1F", 31), ("1_000", 1000), ("-1", -1), ("0.5", 0.5)),
        *(("true", True), ("no", False), ("On", True), ("1e3", 1000), ("089", 89)),
        *(('"3"', "3"), ("'true'", "true"), ("!!str 3", "3"), ("1:30", "1:30"), ("2027-01-02", "2027-01-02")),
        *(("1e999", "1e999"), ("5Gi", "5Gi")),
    ],
)
def test_a_scalar_is_typed_as_kubectl_types_it(written, meant):
    found = resolve_scalars(read(f"field: {written}"))["field"]
    assert (found, type(found)) == (meant, type(meant))


def test_what_kubernetes_takes_as_text_stays_as_it_was_written():
    written = """
    metadata: {labels: {version: 1.10, spot: no, empty: }}
    spec:
      containers:
      - {name: worker, args: [--seed, 010], env: [{name: N, value: 1e-4}], ports: [{containerPort: 80}], tty: yes}
    """
    template = check_template(read(written))
    assert template["metadata"]["labels"] == {"version": "1.10", "spot": "no", "empty": ""}
    assert template["spec"]["containers"] == [
        {
            "name": "worker",
            "args": ["--seed", "010"],
            "env": [{"name": "N", "value": "1e-4"}],
            "ports": [{"containerPort": 80}],
            "tty": True,
        }
    ]
    assert resolve_scalars({"env": [{"value": 3}, {"value": True}]}) == {"env": [{"value": "3"}, {"value": "true"}]}


def test_each_of_several_documents_knows_its_lines():
    first, second = read_documents(b"---\na: 1\n---\n# nothing\n---\nb:\n  c: 2\n", max_bytes=100)
    assert (first.data, first.line_of("a")) == ({"a": "1"}, 2)
    assert (second.data, second.line_of("b.c"), second.line_of("a")) == ({"b": {"c": "2"}}, 7, 6)


def worker(fields):
    return f"spec: {{containers: [{{name: worker, {fields}}}]}}"


@pytest.mark.parametrize(
    ("written", "path", "cause"),
    [
        ("spec: {nodeName: a}", "spec.nodeName", "nodeName is reserved"),
        ("spec: {priorityClassName: high}", "spec.priorityClassName", "tier"),
        ("spec: {priority: 9}", "spec.priority", "tier"),
        ("spec: {schedulerName: other}", "spec.schedulerName", "reserved"),
        ("spec: {schedulingGates: [{name: a}]}", "spec.schedulingGates", "reserved"),
        ("spec: {resourceClaims: [{name: a}]}", "spec.resourceClaims", "GPUs"),
        ("metadata: {labels: {fairway.internal/run: r1}}", "metadata.labels.fairway.internal/run", "reserved"),
        (
            "metadata: {annotations: {fairway.internal/notice: x}}",
            "metadata.annotations.fairway.internal/notice",
            "res",
        ),
        ("metadata: {finalizers: [a]}", "metadata.finalizers", "only labels and annotations"),
        pytest.param(f"spec: {{novel: {[1] * 10_000}}}", "", "limit is 10,000", id="large"),
        ("containers: []", "containers", "Did you mean spec.containers?"),
        (worker("env: [{name: FAIRWAY_TOKEN}]"), "spec.containers.0.env.0.name", "the portal's"),
        (worker("env: [{name: NVIDIA_VISIBLE_DEVICES, value: all}]"), "spec.containers.0.env.0.name", "own GPUs"),
        (worker("env: {A: b}"), "spec.containers.0.env", "a list"),
        (
            worker("volumeMounts: [{name: a, mountPath: //etc/./fairway/notice}]"),
            "spec.containers.0.volumeMounts.0.mountPath",
            "reserved",
        ),
        (
            "spec: {volumes: [{name: a, projected: {sources: [{secret: {name: RUN}}]}}]}".replace(
                "RUN", run_name("o", "r1")
            ),
            "spec.volumes.0.projected.sources.0.secret.name",
            "another attempt",
        ),
        (worker("resources: {limits: {amd.com/gpu: 1}}"), "spec.containers.0.resources.limits.amd.com/gpu", "gpus"),
        (worker("resources: {limits: {memory: 8GB}}"), "spec.containers.0.resources.limits.memory", "quantity"),
        (worker("resources: {cpu: 1}"), "spec.containers.0.resources.cpu", "requests or limits"),
        (
            worker("resources: {requests: {cpu: 1500m}, limits: {cpu: 1}}"),
            "spec.containers.0.resources.requests.cpu",
            "more than the limit",
        ),
        ("spec: {containers: [{image: a}]}", "spec.containers.0.name", "required"),
        ("spec: {containers: [{name: a}, {name: a}]}", "spec.containers.1.name", "twice"),
        ("spec: {securityContext: {runAsUser: '1000'}}", "spec.securityContext.runAsUser", "without quotes"),
        ("spec: {hostNetwork: 'false'}", "spec.hostNetwork", "without quotes"),
        (
            f"spec: {{affinity: {{podAffinity: {{{REQUIRED}: [{{topologyKey: rack}}]}}}}}}",
            f"spec.affinity.podAffinity.{REQUIRED}",
            "use topology",
        ),
        (
            f"spec: {{affinity: {{podAntiAffinity: {{{REQUIRED}: [{{topologyKey: rack}}]}}}}}}",
            f"spec.affinity.podAntiAffinity.{REQUIRED}.0.topologyKey",
            "only by node",
        ),
        (
            "spec: {topologySpreadConstraints: [{whenUnsatisfiable: DoNotSchedule}]}",
            "spec.topologySpreadConstraints.0.whenUnsatisfiable",
            "spread",
        ),
    ],
)
def test_an_error_is_named_with_its_path(written, path, cause):
    with pytest.raises(Invalid) as caught:
        check_template(read(written))
    assert list(caught.value.problems) == [path]
    assert cause in caught.value.detail


def test_fields_that_pod_security_decides_are_not_checked_here():
    template = {"spec": {"hostNetwork": True, "volumes": [{"name": "a", "hostPath": {"path": "/"}}], "novel": [1]}}
    assert check_template(template) == template


def test_a_template_read_back_from_a_cluster_is_accepted():
    written = "{metadata: {creationTimestamp: null, name: a}, spec: {schedulerName: default-scheduler, priority: 0}}"
    assert check_template(read(written)) == {"metadata": {}, "spec": {}}


@pytest.mark.parametrize(
    ("field", "data", "cause"),
    [
        (Quantities(), {"nvidia.com/gpu": 1}, "the field gpus"),
        (Quantities(), {"efa": 1}, "not the name of a resource"),
        (Quantities(), {"example.com/nic": 0.5}, "whole numbers"),
        (Quantities(), {"hugepages-2Mi": "-1"}, "not a Kubernetes quantity"),
        (Quantities(), ["a"], "such as"),
        (NodeLabels(), {"a b": "c"}, "label key"),
        (NodeLabels(), {"zone": "east 1"}, "63 letters"),
    ],
)
def test_a_bad_entry_of_a_map_is_refused(field, data, cause):
    with pytest.raises(serializers.ValidationError, match=cause):
        field.run_validation(data)


def test_the_values_of_a_map_become_text():
    assert Quantities().run_validation({"nvidia.com/hostdev": 4}) == {"nvidia.com/hostdev": "4"}
    assert NodeLabels().run_validation({"spot": True, "role": ""}) == {"spot": "true", "role": ""}


FULL = resolve_scalars(
    read(f"""
metadata: {{labels: {{app: a}}, annotations: {{{NETWORKS}: ib0}}}}
spec:
  nodeSelector: {{zone: a}}
  overhead: {{cpu: 1}}
  resources: {{limits: {{cpu: 9}}}}
  tolerations: [{{key: a, operator: Equal, value: b, effect: NoSchedule}}]
  hostAliases: [{{ip: 10.0.0.1}}]
  volumes: [{{name: a, emptyDir: {{}}}}]
  affinity:
    nodeAffinity:
      {REQUIRED}:
        nodeSelectorTerms:
        - matchExpressions: [{{key: size, operator: Gt, values: [1]}}]
          matchFields: [{{key: metadata.name, operator: In, values: [n]}}]
    podAntiAffinity:
      {REQUIRED}:
      - topologyKey: kubernetes.io/hostname
        labelSelector: {{matchLabels: {{app: b}}, matchExpressions: [{{key: app, operator: Exists}}]}}
  initContainers: [{{name: side, image: a, restartPolicy: Always, resources: {{requests: {{memory: 1Gi}}}}}}]
  containers:
  - name: worker
    image: a
    env: [{{name: A, value: b}}]
    ports: [{{containerPort: 1, protocol: TCP}}]
    volumeMounts: [{{name: a, mountPath: /a}}]
    resources: {{requests: {{cpu: 1}}, limits: {{cpu: 2}}}}
""")
)


def paths(value, path=()):
    steps = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [found for step, inner in steps for found in ((*path, step), *paths(inner, (*path, step)))]


keys = st.sampled_from([*MERGE_KEYS, NETWORKS, "nodeSelectorTerms", "matchExpressions", "name", "key", "cpu"])
junk = st.recursive(
    st.sampled_from([None, True, 0, -1, 0.5, "", "a", "1e99999", "In"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=2),
    max_leaves=4,
)


@seed(15)
@settings(max_examples=400, deadline=None)
@given(st.sampled_from(paths(FULL)), junk)
def test_a_template_that_is_accepted_can_be_merged_sized_and_placed(path, value):
    damaged = deepcopy(FULL)
    reduce(getitem, path[:-1], damaged)[path[-1]] = value
    try:
        layer = check_template(damaged)
    except Invalid:
        return
    assert check_template(layer) == layer
    pool = PoolLayer(per_gpu={"example.com/nic": "1"}, pod=layer)
    for below in ({"spec": {"containers": [{"name": "worker"}]}}, FULL):
        role = RoleTemplate("worker", 1, 1, merged(below, layer, layer))
        template = fill_unset_resources(
            apply_pool_layer(role, pool), pool, {"cpu": 1000, "memory": 2**30}, {"cpu": 1, "memory": 1}
        )
        assert pod_requests(template["spec"])["nvidia.com/gpu"] == 1
        affinity.matches_all(affinity.node_requirements(template["spec"]), "n", {"zone": "a", "size": "2"})
        affinity.tolerates(template["spec"].get("tolerations", []), {"key": "a", "effect": "NoSchedule"})
        affinity.is_one_per_node(template)
