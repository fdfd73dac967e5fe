"""Saves and deletes job templates, which are personal or shared with a team."""

from collections.abc import Callable
from typing import Any

from django.db import transaction
from django.utils import timezone

from scheduling.actions.jobs.cancel import may_cancel
from scheduling.actions.jobs.drafts import draft_nested_job
from scheduling.models import JobTemplate
from scheduling.specs.jobs import to_stored
from scheduling.specs.sweeps import TemplateSpec
from tenants.actions.audit import record
from tenants.actor import Actor, Role
from tenants.errors import Conflict, Forbidden, Invalid
from tenants.models import Tenant
from tenants.specs.base import validated

MAX_TEMPLATES = 100  # for a team's shared templates, and for each person's own in a team


@transaction.atomic
def save_template(
    values: Any, *, actor: Actor, check: Callable[[JobTemplate], None] | None = None
) -> tuple[JobTemplate, bool]:
    """Saves a template in place of any of the same name. Returns it, and whether it is new.

    The job is stored as it was written, without its defaults. `check` is called under the team's lock with the template
    that would be replaced, and may raise.
    """
    fields = validated(TemplateSpec(data=values))
    job, shared = draft_nested_job(fields["job"], actor=actor), fields["shared"]
    if any(companion["kind"] == "Secret" for companion in job.companions):
        problem = "A template is read back, so it cannot hold a Secret. Create that once, and take it out of this."
        raise Invalid({"job.manifest": problem})
    if not shared and actor.user_id is None:
        raise Invalid({"shared": "A team's token can save only shared templates."})
    team = Tenant.objects.select_for_update(no_key=True).get(pk=job.tenant_id)
    others = team.job_templates.visible_to(actor).filter(shared=shared)
    name = fields.get("name", job.name)
    template = others.filter(name=name).first()
    if template:
        _check_may_change(template, actor)
        if check:
            check(template)
    elif others.count() >= MAX_TEMPLATES:
        raise Conflict("too_many_templates", f"The limit is {MAX_TEMPLATES} templates. Delete one first.")
    is_new = template is None
    template = template or JobTemplate(tenant=team, owner_id=actor.user_id, shared=shared, name=name)
    template.spec = to_stored(fields["job"]) | {"tenant": team.name}
    template.saved_by, template.saved_at = actor.name, timezone.now()
    template.saver_id, template.token_id = actor.user_id, actor.token_id
    template.save()
    _record("template.create" if is_new else "template.update", template, actor)
    return template, is_new


@transaction.atomic
def delete_template(template: JobTemplate, *, actor: Actor) -> None:
    _check_may_change(template, actor)
    _record("template.delete", template, actor)
    template.delete()


def _check_may_change(template: JobTemplate, actor: Actor) -> None:
    actor.require(Role.MEMBER, template.tenant_id)
    if not may_cancel(template, actor):
        raise Forbidden(f"{template.tenant} shares {template}, which only its author or a lead can change.")


def _record(action: str, template: JobTemplate, actor: Actor) -> None:
    """Audits a change to a template. The whole team reads its audit log, so a personal template is not named there."""
    record(action, template if template.shared else "a personal template", actor=actor, tenant=template.tenant)
