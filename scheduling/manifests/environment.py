"""The variables that a worker finds in its environment."""

from scheduling.manifests.desired import Workload
from scheduling.manifests.names import RANK, Manifest

NOTICE_DIR = "/etc/fairway"
NOTICE_FILE = "notice"
TOKEN_KEY = "token"
LEADER_PORT = 29500
SHUTDOWN_MARGIN_S = 5  # torchrun should give up on its workers just before the kubelet gives up on torchrun

Value = str | Manifest  # text, or where Kubernetes finds it


def literal(text: str) -> str:
    """Kubernetes expands `$(NAME)` and `$$` in commands and variables; doubling each `$` makes it leave them be."""
    return text.replace("$", "$$")


def environment(workload: Workload, name: str) -> list[Manifest]:
    """A job's own variables override torchrun's, but never Fairway's. `name` is the run's."""
    secrets = {
        secret.env: {"secretKeyRef": {"name": secret.name, "key": secret.key}}
        for secret in workload.secrets
        if secret.key
    }
    values: dict[str, Value | None] = {
        **_torchrun(workload, name),
        **workload.env,
        **secrets,
        **_fairway(workload, name),
    }
    return [
        {"name": key, "value": literal(value)} if isinstance(value, str) else {"name": key, "valueFrom": value}
        for key, value in values.items()
        if value is not None
    ]


def _fairway(workload: Workload, secret: str) -> dict[str, Value | None]:
    checkpoint, resume = workload.checkpoint, workload.resume
    return {
        "FAIRWAY_JOB_ID": str(workload.job_id),
        "FAIRWAY_ATTEMPT": str(workload.attempt),
        "FAIRWAY_URL": workload.portal_url,
        "FAIRWAY_TOKEN": {"secretKeyRef": {"name": secret, "key": TOKEN_KEY}},
        "FAIRWAY_NOTICE_FILE": f"{NOTICE_DIR}/{NOTICE_FILE}",
        "FAIRWAY_CHECKPOINT_DIR": checkpoint.path if checkpoint else None,
        "FAIRWAY_RESUME_FROM": resume.path if resume else None,
        "FAIRWAY_RESUME_STEP": str(resume.step) if resume and resume.step is not None else None,
    }


def _torchrun(workload: Workload, service: str) -> dict[str, Value]:
    rendezvous: dict[str, Value] = {
        "NNODES": str(len(workload.nodes)),
        "NODE_RANK": {"fieldRef": {"fieldPath": f"metadata.labels['{RANK}']"}},
        "MASTER_ADDR": f"{service}-0.{service}",
        "MASTER_PORT": str(LEADER_PORT),
    }
    return {
        **rendezvous,
        # For a program that is one process a worker. torchrun replaces both for the processes that it starts.
        "RANK": rendezvous["NODE_RANK"],
        "WORLD_SIZE": rendezvous["NNODES"],
        # torchrun reads the default of each option from PET_<OPTION>.
        **{f"PET_{key}": value for key, value in rendezvous.items()},
        "PET_NPROC_PER_NODE": str(max(1, workload.gpus)),
        "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(max(1, workload.grace_s - SHUTDOWN_MARGIN_S)),
    }
