"""What each column of a job is used for. The lists of columns that other modules need are derived from this one.

A field that only reaches the pod needs no column and no entry here. Declare it in `WorkerSpec` with
`source="pod_options.NAME"`, and read it in `pods.roles.build_template`.
"""

from enum import Flag, auto


class Use(Flag):
    """What depends on a column of a job."""

    RECORD = 0  # none of the rest: only actions, pages and reports read it
    POD = auto()  # the pod template is built from it, and a role may override it
    MERGED = auto()  # a role's entries are added to the job's, and do not replace them
    ENGINE = auto()  # the snapshot reads it
    SHAPE = auto()  # jobs that differ in it may wait for different causes
    PREFLIGHT = auto()  # an API server may object to it, so jobs that differ in it are checked apart
    LARGE = auto()  # it can hold a megabyte, so queries leave it out unless they ask for it


RECORD, POD, MERGED, ENGINE = Use.RECORD, Use.POD, Use.MERGED, Use.ENGINE
SHAPE, PREFLIGHT, LARGE = Use.SHAPE, Use.PREFLIGHT, Use.LARGE
FIT = ENGINE | SHAPE  # it decides where the job fits, or on whose quota

# Preflight keys, which are stored, hash their columns in this order.
JOB_FIELDS = {
    "workers": POD | FIT | PREFLIGHT,
    "gpus": POD | FIT | PREFLIGHT,
    "cpu_millis": POD | FIT | PREFLIGHT,
    "memory_bytes": POD | FIT | PREFLIGHT,
    "scratch_bytes": POD | PREFLIGHT,
    "resources": POD | MERGED | FIT | PREFLIGHT | LARGE,
    "node_selector": POD | MERGED | FIT | PREFLIGHT | LARGE,
    "tolerations": POD | FIT | PREFLIGHT,
    "image": POD | PREFLIGHT,
    # Not PREFLIGHT, so that thousands of jobs which differ only in these two need one check.
    "command": POD | LARGE,
    "env": POD | MERGED | LARGE,
    "secrets": POD | PREFLIGHT | LARGE,
    "pull_secrets": POD | PREFLIGHT,
    "volumes": POD | PREFLIGHT | LARGE,
    "ports": POD | ENGINE | PREFLIGHT,
    "pod": POD | ENGINE | PREFLIGHT | LARGE,
    "pools": FIT | PREFLIGHT,
    "roles": ENGINE | PREFLIGHT | LARGE,
    "manifest": PREFLIGHT | LARGE,
    "mig": FIT | PREFLIGHT,
    "shared": FIT | PREFLIGHT,
    "pod_options": POD | MERGED | PREFLIGHT | LARGE,
    "companions": LARGE,
    "labels": LARGE,
    **dict.fromkeys(("tenant_id", "owner_id", "tier_id", "gpu_memory_bytes", "topology", "locality", "exclusive"), FIT),
    # `fit_digest` stands in the shape for `ports`, `pod`, `roles`, `time_limit_s` and `checkpoint`.
    **dict.fromkeys(("fit_digest", "gpus_of_roles"), SHAPE),
    "min_workers": FIT,
    **dict.fromkeys(("time_limit_s", "checkpoint", "movable", "allow_spread", "queue_timeout_s"), ENGINE),
    **dict.fromkeys(("interruptions", "save_s", "restore_s"), ENGINE),
    **dict.fromkeys(("id", "submitted_by", "origin", "source", "preflight"), ENGINE),
    **dict.fromkeys(("submitted_at", "released_at", "requeued_at", "not_before"), ENGINE),
    **dict.fromkeys(("submitted_priority", "precedence", "any_pool"), ENGINE),
    **dict.fromkeys(("cluster_id", "token_id", "idempotency_key", "fingerprint", "source_uid"), RECORD),
    **dict.fromkeys(("kind", "name", "manifest_name", "concurrency_group", "idle_exemption"), RECORD),
    **dict.fromkeys(("device_units", "role_counts"), RECORD),
    **dict.fromkeys(("retries", "failures", "lease_s", "lease_until", "lease_spared"), RECORD),
    **dict.fromkeys(("sweep_id", "variant", "throttled", "state", "message", "finished_at", "archived_at"), RECORD),
}


def list_fields(use: Use, without: Use = RECORD) -> tuple[str, ...]:
    """Returns the columns that have every one of the uses in `use`, and none of those in `without`."""
    return tuple(name for name, uses in JOB_FIELDS.items() if use in uses and not uses & without)
