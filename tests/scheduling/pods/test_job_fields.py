"""Every column of a job is classified, the lists that stored keys depend on stay, and a pod option needs no column."""

from urllib.parse import urlencode

import pytest
from django.db import connection
from django.http import QueryDict
from django.test.utils import CaptureQueriesContext
from rest_framework import serializers

from scheduling.actions.jobs.submit import submit_job
from scheduling.actions.jobs.sweeps import submit_sweep
from scheduling.control.reconcile import build_workload
from scheduling.forms.job import JobForm
from scheduling.models import Job
from scheduling.models.history import SHAPE
from scheduling.pods import roles
from scheduling.pods.job_fields import JOB_FIELDS, Use, list_fields
from scheduling.snapshot.load import load_snapshot
from scheduling.snapshot.preflight import KEY_FIELDS
from scheduling.specs.jobs import JobSpec
from scheduling.specs.manifests import overrides
from scheduling.specs.manifests.reading import ManifestOptions
from scheduling.specs.workers import Roles, RoleSpec, WorkerSpec
from tenants.models import Cluster
from tenants.specs.base import shared
from tests.support.world import SAVES_ON_NOTICE


def test_every_column_of_a_job_is_classified():
    """If this fails, add the column to JOB_FIELDS with its uses."""
    assert JOB_FIELDS.keys() == {field.attname for field in Job._meta.concrete_fields}


def test_the_fields_that_a_role_may_override_are_those_that_reach_the_pod():
    columns = {field.source.partition(".")[0] for field in WorkerSpec().fields.values()}
    assert columns | {"pod_options"} == set(list_fields(Use.POD))


def test_stored_keys_hash_the_columns_that_they_were_released_with():
    shape = "tenant_id owner_id tier_id pools workers gpus mig gpu_memory_bytes shared cpu_millis memory_bytes topology"
    shape += " locality exclusive tolerations gpus_of_roles resources node_selector fit_digest"
    preflight = "workers gpus cpu_millis memory_bytes scratch_bytes resources node_selector tolerations image secrets"
    preflight += " pull_secrets volumes ports pod pools roles manifest mig shared"

    assert " ".join(SHAPE).startswith(shape)
    assert set(SHAPE) == set(list_fields(Use.SHAPE))
    assert " ".join(KEY_FIELDS) == preflight


def test_the_snapshot_reads_no_column_that_is_not_classified_for_it(world):
    """Django would fetch such a column with one query for each job."""
    world.cycle()
    for values in (
        SAVES_ON_NOTICE | {"topology": {"level": "rack"}, "locality": {"within": "numa"}, "time_limit": "1h"},
        {"roles": {"a": {}, "b": {"gpus": 0}}, "pod": {"spec": {"serviceAccountName": "reader"}}},
        {"gpus": 1, "gpu_memory": "10Gi"},
        {"gpus": 1, "shared": True},
    ):
        world.submit(**values)
    Job.objects.filter(shared=True).update(origin="kubectl", source={"kind": "Pod"}, submitted_priority=1)

    with CaptureQueriesContext(connection) as queries:
        assert len(load_snapshot(Cluster.objects.get(), world.clock.now).waiting) == 4

    assert not [each["sql"] for each in queries if 'WHERE "scheduling_job"."id" =' in each["sql"]]


@pytest.fixture
def working_dir(monkeypatch):
    """Adds a field `working_dir` as a contributor would: one line in the spec, and one in the pod builder."""
    field, build = serializers.CharField(source="pod_options.working_dir", required=False), roles.build_template

    def build_with_working_dir(fields):
        template = build(fields)
        if folder := fields["pod_options"].get("working_dir"):
            template["spec"]["containers"][0]["workingDir"] = folder
        return template

    for spec in (JobSpec, RoleSpec):
        monkeypatch.setitem(spec._declared_fields, "working_dir", field)
    monkeypatch.setattr(Roles, "child", RoleSpec())
    monkeypatch.setattr(roles, "build_template", build_with_working_dir)
    shared.cache_clear()
    yield
    shared.cache_clear()


def get_working_dirs(job):
    placed = build_workload(job.attempts.get()).roles
    return [role.template["spec"]["containers"][0].get("workingDir") for role in placed]


def test_a_pod_option_reaches_pods_roles_copies_and_sweeps(working_dir, world):
    plain = world.submit(gpus=1)
    job = world.submit(gpus=1, working_dir="/src", roles={"a": {}, "b": {"working_dir": "/data"}})
    copy = world.submit(**JobSpec(Job.objects.get(pk=job.pk)).data)
    sweep, _ = submit_sweep(
        {"job": {"name": "a", "image": "a", "gpus": 1, "working_dir": "/src"}, "variants": [{"A": "1"}]},
        actor=world.actor("member"),
    )
    world.cycle()

    assert get_working_dirs(job) == get_working_dirs(copy) == ["/src", "/data"]
    assert get_working_dirs(sweep.jobs.get()) == ["/src"]
    assert get_working_dirs(plain) == [None]
    assert "working_dir" not in JobSpec(plain).data


def test_a_pod_option_is_in_the_form_and_overrides_a_manifest(working_dir, world, monkeypatch):
    monkeypatch.setitem(ManifestOptions._declared_fields, "working_dir", JobSpec._declared_fields["working_dir"])
    monkeypatch.setattr(overrides, "build_template", roles.build_template)
    typed = urlencode({"name": "a", "image": "a", "gpus": 1, "working_dir": "/src"})
    form = JobForm(QueryDict(typed), world.actor("member"))
    assert form.is_valid()
    pod = {"containers": [{"name": "main", "image": "a", "resources": {"limits": {"nvidia.com/gpu": 1}}}]}
    manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "b"}, "spec": pod}

    jobs = [
        submit_job(values, actor=world.actor("member"))[0]
        for values in (form.values(), {"manifest": manifest, "working_dir": "/src"})
    ]
    world.cycle()

    assert "working_dir" in [field.name for _, fields in form.sections() for field in fields]
    assert list(map(get_working_dirs, jobs)) == [["/src"], ["/src"]]
