"""How the pages show the real pods of a job with roles."""

from scheduling.models import Job
from tests.support.controlplane.portal import with_queueing

ROLES = {"trainer": {"workers": 1, "gpus": 8}, "rollout": {"workers": 2, "gpus": 1}, "head": {"gpus": 0}}


@with_queueing("kueue")
def test_a_worker_is_named_by_role_and_index_and_a_kubectl_job_shows_its_roles(portal, operators, visit):
    job = portal.submit(roles=ROLES)
    portal.wait_for(job, Job.State.RUNNING)
    pods = {pod["spec"]["hostname"]: pod for pod in portal.pods(job)}
    page = visit("viewer").open(f"/jobs/{job.pk}/")
    assert all(host in page.part("roles") for host in pods)

    portal.kubelet.write_log(pods["rollout-1"], "no route to the trainer\n")
    portal.kubelet.finish(pods["rollout-1"], 7)
    portal.wait_for(job, Job.State.FAILED)
    portal.tick_until(job.attempts.get().log_tails.filter(failed=True).exists, "its last lines")

    failure = visit("viewer").open(f"/jobs/{job.pk}/").part("failure")
    assert f"Worker rollout-1 failed first, on {pods['rollout-1']['spec']['nodeName']}, with exit code 7" in failure
    assert "no route to the trainer" in failure

    portal.create("RayJob", "ray", workers=2, gpus=4)
    ray = portal.adopted("ray")
    portal.wait_for(ray, Job.State.RUNNING)
    assert "with 8 GPUs in all" in visit("viewer").open(f"/jobs/{ray.pk}/").part("roles")
