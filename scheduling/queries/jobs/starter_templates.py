"""The built-in job templates."""

from typing import Any

from scheduling.models import Job
from tenants.formats.units import format_duration
from tenants.models import Tier

NOTEBOOK_S = 4 * 3600


def get_starter_templates() -> dict[str, dict[str, Any]]:
    """Returns the built-in templates by name, each as it would be written in a job file."""
    max_run_s = Tier.objects.filter(name=Tier.DEFAULT).values_list("max_run_s", flat=True).first()
    notebook = {
        "name": "notebook",
        "kind": Job.Kind.INTERACTIVE.value,
        "image": "quay.io/jupyter/pytorch-notebook:cuda12-latest",
        "ports": [8888],
        "gpus": 1,
        "cpu": "auto",
        "memory": "auto",
        "time_limit": format_duration(min(NOTEBOOK_S, max_run_s or NOTEBOOK_S)),
    }
    return {"notebook": notebook}
