"""Roles, resources, selectors and part of a pod in the job form."""

import pytest

from scheduling.models import Job

NEW = "/jobs/new/"
LEAST = {"name": "train", "image": "registry.example.com/train:1"}
ROLES = {
    "roles.name": ["trainer", "rollout", "head", ""],
    "roles.workers": ["2", "4", "", ""],
    "roles.gpus": ["8", "", "0", ""],
    "roles.memory": ["", "", "32Gi", ""],
    "roles.command": ["sh -c 'a\r\nb'", "", "", ""],
    "roles.wait_for": ["", "", "false", ""],
    "roles.others": ["", "env: {N: 010}\r\ncommand: []\r\npod: {spec: {securityContext: {runAsUser: 7}}}", "", ""],
}
MORE = {
    "command": "serve",
    "resources": "ephemeral-storage = 5Gi",
    "node_selector": "kubernetes.io/os=linux",
    "pod": "spec:\r\n  containers:\r\n  - {name: worker, tty: true, args: [3]}",
    "volumes.claim": ["saves", "data"],
    "volumes.path": ["/ckpt", "/data"],
    "volumes.sub_path": ["", "v3"],
    "volumes.read_only": ["", "true"],
}


def test_roles_and_the_pod_reach_the_job(world, visit):
    visit("member").fill(NEW, LEAST | ROLES | MORE)

    job = Job.objects.get()
    assert job.role_sizes == [("trainer", 2, 8), ("rollout", 4, 1), ("head", 1, 0)]
    trainer, rollout, _ = (role.template["spec"] for role in job.pod_sets())
    container = trainer["containers"][0]
    assert (container["command"], container["tty"], container["args"]) == (["sh", "-c", "a\nb"], True, ["3"])
    assert container["resources"]["requests"] == {"ephemeral-storage": "5Gi"}
    assert container["volumeMounts"][:2] == [
        {"name": "claim-0", "mountPath": "/ckpt"},
        {"name": "claim-1", "mountPath": "/data", "readOnly": True, "subPath": "v3"},
    ]
    assert trainer["nodeSelector"] == {"kubernetes.io/os": "linux"}
    assert rollout["securityContext"] == {"runAsUser": 7}
    assert rollout["containers"][0]["env"] == [{"name": "N", "value": "010"}]
    assert (job.roles[2]["memory_bytes"], job.roles[2]["wait_for"]) == (32 * 2**30, False)


@pytest.mark.parametrize("typed", [{}, {"gpus": "0"}, ROLES | MORE])
def test_a_clone_is_the_same_job_and_leaves_default_cpu_and_memory_unset(world, visit, typed):
    member = visit("member")
    member.fill(NEW, LEAST | typed)
    first = Job.objects.get()

    member.press(NEW, member.open(f"{NEW}?clone={first.pk}").fields)
    clone = Job.objects.exclude(pk=first.pk).get()
    assert (clone.pod_sets(), clone.roles, clone.cpu_millis) == (first.pod_sets(), first.roles, first.cpu_millis)
    assert (clone.cpu_millis is None) == (typed.get("gpus") != "0")


def test_a_template_keeps_the_order_of_roles_and_the_types_in_pods(world, visit):
    member = visit("member")
    member.fill(NEW, LEAST | ROLES | MORE)
    saved = member.press("/jobs/templates/save/", member.open(NEW).fields | LEAST | ROLES | MORE)
    member.press(NEW, saved.fields)

    from_template, direct = Job.objects.all()
    assert from_template.pod_sets() == direct.pod_sets()


@pytest.mark.parametrize(
    ("typed", "field", "problem"),
    [
        ({"pod": "spec:\n  hostname: a\n  nodeName: b"}, "pod", "Line 3, spec.nodeName: nodeName is reserved."),
        ({"pod": "spec: [a"}, "pod", "Line 2"),
        ({"resources": "cpu=4"}, "resources", "cpu: Use the field cpu"),
        ({"roles.name": ["a", "b"], "roles.gpus": ["1", "x"]}, "roles", "Role b, GPUs: A valid integer"),
        ({"roles.name": ["a", ""], "roles.gpus": ["1", "1"]}, "roles", "Role 2, Name: Each role needs a name."),
        ({"roles.name": ["a", "a"]}, "roles", "Role a, Name: Two roles"),
        ({"roles.name": ["a.b"]}, "roles", "Role a.b, Name: Use up to 40"),
        ({"roles.name": ["a"], "roles.others": ["env: {}\ntier: x"]}, "roles", "Other fields: Line 2, tier: Unknown"),
        ({"roles.name": ["a"], "roles.others": ["[a]"]}, "roles", "Role a, Other fields: Write each"),
        ({"roles.name": ["a"], "roles.gpus": ["1"], "roles.others": ["gpus: 2"]}, "roles", "filled in above"),
    ],
)
def test_a_fault_is_named_by_role_line_and_field_and_the_input_is_kept(world, visit, typed, field, problem):
    page = visit("member").fill(NEW, LEAST | typed)
    assert problem in page.problem(field)
    for name, value in typed.items():
        assert set([value] if isinstance(value, str) else value) <= set(page.fields[name])
