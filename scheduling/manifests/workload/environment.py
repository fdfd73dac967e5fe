"""Builds the variables that a worker finds in its environment."""

from collections.abc import Mapping

from scheduling.manifests.desired import PlacedRole, Workload
from scheduling.manifests.names import ROLE_INDEX
from scheduling.pods import Manifest
from scheduling.pods.roles import escape_expansion
from tenants.formats.labels import NOTICE_DIR

NOTICE_FILE = "notice"
TOKEN_KEY = "token"
LEADER_PORT = 29500
SHUTDOWN_MARGIN_S = 5  # torchrun should give up on its workers just before the kubelet gives up on torchrun

Value = str | Manifest  # text, or where Kubernetes finds it


def fairway_variables(workload: Workload, role: PlacedRole) -> dict[str, Value]:
    """Returns the variables that tell each container of a worker which attempt and role it belongs to."""
    checkpoint, resume = workload.checkpoint, workload.resume
    values: dict[str, Value | None] = {
        "FAIRWAY_JOB_ID": str(workload.job_id),
        "FAIRWAY_ATTEMPT": str(workload.attempt),
        "FAIRWAY_URL": workload.portal_url,
        "FAIRWAY_ROLE": role.name,
        "FAIRWAY_ROLE_INDEX": from_label(ROLE_INDEX),
        "FAIRWAY_CHECKPOINT_DIR": checkpoint.path if checkpoint else None,
        "FAIRWAY_RESUME_FROM": resume.path if resume else None,
        "FAIRWAY_RESUME_STEP": str(resume.step) if resume and resume.step is not None else None,
    }
    return {name: value for name, value in values.items() if value is not None}


def checkpoint_variables(secret: str) -> dict[str, Value]:
    """Returns the variables with which the main container is given notice and reports checkpoints."""
    token = {"secretKeyRef": {"name": secret, "key": TOKEN_KEY}}
    return {"FAIRWAY_TOKEN": token, "FAIRWAY_NOTICE_FILE": f"{NOTICE_DIR}/{NOTICE_FILE}"}


def role_variable(role: str, suffix: str) -> str:
    """Names a variable that every worker gets about this role, such as FAIRWAY_HEAD_ADDR."""
    return f"FAIRWAY_{role.upper().replace('-', '_')}_{suffix}"


def torchrun_variables(role: PlacedRole, leader: str, grace_s: int) -> dict[str, Value]:
    """Returns torchrun's settings for a group that consists of this role's workers."""
    rendezvous: dict[str, Value] = {
        "NNODES": str(len(role.nodes)),
        "NODE_RANK": from_label(ROLE_INDEX),
        "MASTER_ADDR": leader,
        "MASTER_PORT": str(LEADER_PORT),
    }
    return {
        **rendezvous,
        # For a program that is one process a worker. torchrun replaces both for the processes that it starts.
        "RANK": rendezvous["NODE_RANK"],
        "WORLD_SIZE": rendezvous["NNODES"],
        # torchrun reads the default of each option from PET_<OPTION>.
        **{f"PET_{key}": value for key, value in rendezvous.items()},
        "PET_NPROC_PER_NODE": str(max(1, role.gpus)),
        "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(max(1, grace_s - SHUTDOWN_MARGIN_S)),
    }


def from_label(key: str) -> Manifest:
    """Returns the `valueFrom` of a variable that holds one of the pod's labels."""
    return {"fieldRef": {"fieldPath": f"metadata.labels['{key}']"}}


def add_variables(container: Manifest, values: Mapping[str, Value]) -> None:
    """Adds the variables that the container does not set itself. They go first, so that its own can refer to them."""
    own = container.get("env") or []
    named = {variable["name"] for variable in own}
    added = [
        {"name": name, "value": escape_expansion(value)}
        if isinstance(value, str)
        else {"name": name, "valueFrom": value}
        for name, value in values.items()
        if name not in named
    ]
    container["env"] = [*added, *own]
