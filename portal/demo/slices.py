"""Small jobs on MIG and time slices. Some ask for a profile that no node offers, so a layout is recommended."""

from portal.demo.cast import SLICED
from portal.demo.jobs import simulated_submitter
from scheduling.actions.jobs.submit import submit_job
from scheduling.models import Job
from tenants.models import Tenant

# The team, the name, the kind, how many workers and what each asks for.
JOBS = (
    ("search", "embed-queries", Job.Kind.SERVICE, 12, {"mig": "1g.5gb"}),
    ("ranking", "score-feed", Job.Kind.SERVICE, 3, {"gpu_memory": "8Gi"}),
    ("ranking", "notebook", Job.Kind.INTERACTIVE, 1, {"shared": True}),
    ("search", "rerank", Job.Kind.SERVICE, 4, {"mig": "3g.20gb"}),
    ("search", "rerank-canary", Job.Kind.SERVICE, 1, {"mig": "3g.20gb"}),
)


def submit_slice_jobs() -> None:
    teams = Tenant.objects.in_bulk(field_name="name")
    for team, name, kind, workers, request in JOBS:
        values = {"name": name, "tenant": team, "pool": SLICED, "kind": kind, "workers": workers, **request}
        values |= {"image": f"registry.example.com/{team}/{name}:1", "ports": [8080], "cpu": 2, "memory": "8Gi"}
        submit_job(values | {"env": {"SIMULATED_RUNTIME": "90d"}}, actor=simulated_submitter(teams[team]))
