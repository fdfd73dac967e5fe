"""Jobs for the demo's small DRA cluster, which ask for the insides of their nodes."""

from portal.demo.cast import DRA_CLUSTER, H200
from portal.demo.jobs import simulated_submitter
from scheduling.actions.jobs.submit import submit_job
from scheduling.control.cycle import run_cycle
from tenants.models import Cluster, Tenant

TEAM = "language"
JOBS = {
    "tensor-parallel": {"gpus": 8, "locality": {"within": "nvlink", "pcie_generation": 5, "required": True}},
    "prefill": {"gpus": 3, "locality": {"within": "numa", "required": True}},
    "decode": {"gpus": 5, "locality": {"within": "numa"}},  # wider than a zone, so it runs with no guarantee
}


def start_locality_jobs() -> None:
    submitter, cluster = simulated_submitter(Tenant.objects.get(name=TEAM)), Cluster.objects.get(name=DRA_CLUSTER)
    for name, asked in JOBS.items():
        program = {"image": f"registry.example.com/{TEAM}/serve:1", "command": ["sleep", "infinity"]}
        submit_job({"name": name, "tenant": TEAM, "pool": H200, "kind": "service", **program, **asked}, actor=submitter)
    run_cycle(cluster.pk)
