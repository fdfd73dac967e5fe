"""Reading the ConfigMaps, Secrets, claims and Services that come in a job's file."""

from tests.support.builders.job_manifests import QUEUE, as_text, batch_job, core, draft, refusal


def test_companions_are_stored_with_the_job_and_keep_their_text(world):
    claim = core("PersistentVolumeClaim", spec={"resources": {"requests": {"storage": "1Gi"}}})
    service = core("Service", spec={"clusterIP": "None", "ports": [{"port": 80}]})
    elsewhere = core("Secret", metadata={"namespace": "other", "labels": {QUEUE: "a"}}, stringData={"a": "b"})
    settings = "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {seed: 010, resume: no}\n---\n"
    job = draft(world, as_text(claim, batch_job(), service, elsewhere) + settings)

    secret = core("Secret", metadata={"labels": {}}, stringData={"a": "b"})
    assert job.companions == [claim, service, secret, core("ConfigMap", "a", data={"seed": "010", "resume": "no"})]
    assert [note["field"] for note in job.notes] == ["manifest.3.metadata.namespace"]


REFUSED = [
    (core("Service", spec={"type": "NodePort"}), "spec.type", "Service beside is of type NodePort"),
    (core("Service", spec={"type": "LoadBalancer"}), "spec.type", "LoadBalancer"),
    (core("Service", spec={"type": "ExternalName"}), "spec.type", "ExternalName"),
    (core("Service", spec={"externalIPs": ["192.0.2.1"]}), "spec.externalIPs", "external addresses"),
    (core("Service", "job-7"), "metadata.name", "a name that Fairway gives"),
    (core("Secret", "run-r1-0123456789"), "metadata.name", "a name that Fairway gives"),
    (core("Secret", type="kubernetes.io/service-account-token"), "type", "Secret beside would hold"),
    (core("ConfigMap", "My/Map"), "metadata.name", "lower-case"),
    (core("ConfigMap", metadata={"labels": {"fairway.internal/owner": "a"}}), "owner", "reserved"),
    (core("ServiceAccount"), "kind", "does not create ServiceAccount beside"),
    (core("Deployment", apiVersion="apps/v1"), "kind", "does not create Deployment beside"),
    (core("LocalQueue", apiVersion="kueue.x-k8s.io/v1beta2"), "kind", "Remove LocalQueue beside"),
    (core("MPIJob", apiVersion="kubeflow.org/v1"), "kind", "apiVersion is kubeflow.org/v2beta1"),
    (batch_job(metadata={"name": "next"}), "kind", "Job next is a second job"),
    ({"name": "a", "kind": "batch"}, "apiVersion", "required"),
]


def test_an_object_that_a_team_may_not_create_is_refused_with_its_name_and_line(world):
    first = as_text(batch_job())
    for other, path, cause in REFUSED:
        refused = refusal(world, as_text(batch_job(), other))
        assert (refused.field.startswith("manifest.1."), refused.field.endswith(path)) == (True, True)
        assert cause in refused.detail
        assert refused.lines[refused.field] > len(first.splitlines())

    assert "twice" in refusal(world, [batch_job(), core("Secret"), core("Secret")]).detail
    assert "holds no job" in refusal(world, core("Secret")).detail
    assert refusal(world, batch_job(), companions=[core("Namespace")]).field == "companions.0.kind"
    assert "Slurm script" in refusal(world, "#!/bin/sh\n#SBATCH -N 2\nsrun a\n").detail
