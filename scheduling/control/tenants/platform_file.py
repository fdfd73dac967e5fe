"""Applies the text of a platform file, and reports the changes and what they would do to running jobs."""

from dataclasses import dataclass
from functools import partial

from scheduling.actions.fleet.pruning import apply_and_prune
from scheduling.queries.quotas.previews import Preview, preview_change
from tenants.actions.platform_file import MAX_BYTES, apply_platform
from tenants.actor import Actor
from tenants.errors import Location, Refusal
from tenants.formats.documents import read_document
from tenants.models import AuditEntry


@dataclass(frozen=True)
class AppliedFile:
    changes: list[AuditEntry]
    preview: Preview  # empty, unless it was a dry run


def apply_platform_file(content: bytes, *, actor: Actor, prune: bool, dry_run: bool) -> AppliedFile:
    """Applies a platform file, or with `dry_run` only tries it. A refusal has the line of each field at fault."""
    actor.require_admin()
    document = read_document(content, max_bytes=MAX_BYTES)
    apply = partial(apply_and_prune if prune else apply_platform, document.data, actor=actor)
    try:
        changes = apply(dry_run=dry_run)
        return AppliedFile(changes, preview_change(apply, actor=actor) if dry_run and changes else Preview([], []))
    except Refusal as refusal:
        refusal.relocate({path: Location(path, document.line_of(path)) for path in refusal.problems if path})
        raise
