"""Who may see the credentials in a job, a sweep or a template, and what everyone else is shown."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from scheduling.models import Job, JobTemplate, Sweep
from tenants.actor import Actor
from tenants.errors import Invalid, Refusal
from tenants.formats.credentials import HIDDEN, Mask, NoMask, find_masked_paths
from tenants.formats.documents import read_documents, write_document
from tenants.formats.scalars import resolve_scalars

Submitted = Job | Sweep | JobTemplate
# The fields of a job that take any text. Those of a written job have the same names.
FREE_TEXT = ("env", "command", "pod", "roles", "manifest", "companions", "labels")
MAX_MANIFEST_BYTES = 2**21  # of a manifest, with room to spare


def is_submitter(row: Submitted, actor: Actor) -> bool:
    """Whether this is the very person, or the very token of a team, that sent it. For kubectl, nobody is."""
    if actor.token_id is not None:
        return row.token_id == actor.token_id
    person = row.saver_id if isinstance(row, JobTemplate) else row.owner_id
    return person is not None and person == actor.user_id


def mask_of(row: Submitted) -> Mask:
    if isinstance(row, Job):
        options = row.pod_options or {}
        return Mask({name: getattr(row, name, options.get(name)) for name in FREE_TEXT})
    return Mask(_free_text(row.spec), row.variants if isinstance(row, Sweep) else [])


def mask_for(row: Submitted, actor: Actor) -> Mask:
    return NoMask() if is_submitter(row, actor) else mask_of(row)


def masked_job(written: Mapping[str, Any], mask: Mask) -> dict[str, Any]:
    """Returns a job as it is written, with the mask applied."""
    original = _free_text(written)
    shown = dict(mask.document(original))
    if isinstance(text := written.get("manifest"), str):
        is_clean = shown["manifest"] == original["manifest"] or isinstance(original["manifest"], str)
        # The text may still have one in a comment.
        shown["manifest"] = mask.document(text) if is_clean else "---\n".join(map(write_document, shown["manifest"]))
    return {**written, **shown}


def job_of_template(template: JobTemplate, actor: Actor) -> dict[str, Any]:
    """Returns its job for this reader. A shared one has no concurrency group: its users would replace each other."""
    job = masked_job(template.spec, mask_for(template, actor))
    return {name: value for name, value in job.items() if not (template.shared and name == "concurrency_group")}


def _free_text(written: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields of a written job that take any text. A template's manifest may be text, and is parsed."""
    found = {name: written[name] for name in FREE_TEXT if name in written}
    if isinstance(text := found.get("manifest"), str):
        with suppress(Refusal):
            found["manifest"] = [
                resolve_scalars(each.data) for each in read_documents(text.encode(), max_bytes=MAX_MANIFEST_BYTES)
            ]
    return found


def refuse_hidden(values: Any) -> None:
    """Refuses what was copied from someone else's job with the mask still in it, and asks for each value."""
    if paths := find_masked_paths(values):
        text = f"Put your own value in place of {HIDDEN}. Only its submitter sees the original."
        raise Invalid({".".join(map(str, path)): text for path in paths})
