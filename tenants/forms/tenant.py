"""The forms for a tenant, its quotas and requests, its members, passwords and tokens."""

from typing import Any

from django import forms
from django.http import QueryDict

from tenants.forms.base import SpecForm
from tenants.forms.controls import SpecField, name_select
from tenants.forms.edits import EditForm, PlatformForm
from tenants.forms.fleet import NAME_HINT
from tenants.models import Membership, Pool, Quota, Tenant, User
from tenants.models.locks import lock_platform
from tenants.models.token import PERSONAL_TOKEN_LIFE
from tenants.specs.tenant import (
    ApprovalSpec,
    MemberSpec,
    PersonSpec,
    QuotaRequestSpec,
    QuotaSpec,
    RotationSpec,
    TenantSpec,
    TokenSpec,
)


class TenantForm(PlatformForm[Tenant]):
    spec = TenantSpec
    fixed = ("name", "kind", "namespace")
    layout = {
        "": ("name", "kind", "parent", "namespace", "description"),
        "Single sign-on": ("sso_groups",),
        "Caps": ("cpu_limit", "memory_limit", "person_limit", "tiers", "mig_profiles"),
        "A team's pods": ("default_cpu", "default_memory", "min_cpu", "min_memory"),
        "Its namespace": ("group", "pod_security", "drain_protected"),
    }
    labels = {
        "parent": "Department",
        "person_limit": "GPUs per person",
        "drain_protected": "Kept through kubectl drain",
        "group": "Kubernetes group",
        "min_cpu": "Minimum CPU",
        "min_memory": "Minimum memory",
        "sso_groups": "Groups at the provider",
    }
    hints = {
        "name": NAME_HINT,
        "kind": "Teams run jobs. Departments hold teams and other departments.",
        "sso_groups": "Each is viewer, member or lead. People gain the role when they next sign in.",
    }

    def control_for(self, path: str, field: SpecField) -> forms.Field:
        control = super().control_for(path, field)
        if path == "parent":
            departments = Tenant.objects.not_removed().filter(kind=Tenant.Kind.DEPARTMENT)
            departments = departments.exclude(name=self.initial.get("name", ""))
            control.widget = name_select(list(departments.values_list("name", flat=True)), "None")
        return control

    def lock(self) -> Tenant:
        tenant = super().lock()
        if tenant.pk:
            tenant.require_not_removed()
        return tenant


class QuotaForm(PlatformForm[Quota]):
    spec = QuotaSpec
    layout = {"GPUs at any moment": ("guaranteed", "limit", "weight", "lend_limit"), "Budget over time": ()}
    labels = {
        "guaranteed": "Guaranteed GPUs",
        "budget_hours": "GPU-hours",
        "budget_percent": "Per cent of the pool",
        "budget_window": "Window",
        "budget_hard": "Hard budget",
    }
    hints = {
        "guaranteed": "Always to be had: they are taken back from borrowers when needed.",
        "weight": "Its share of the spare GPUs, against its siblings'.",
        "budget_hours": "The most in one window; no budget if this and the next are empty.",
        "budget_percent": "In place of a number of GPU-hours.",
        "budget_window": "How far back use counts, such as 7d.",
        "budget_hard": "Past it nothing starts, and running jobs give way. Any other budget only stops borrowing.",
    }

    def lock(self) -> Quota:
        lock_platform()
        self.row.tenant.require_not_removed()
        return get_or_build_quota(self.row.tenant, self.row.pool)


def get_or_build_quota(tenant: Tenant, pool: Pool) -> Quota:
    """Returns the stored quota, or else an unsaved one."""
    return tenant.quotas.filter(pool=pool).first() or Quota(tenant=tenant, pool=pool)


class QuotaRequestForm(SpecForm):
    spec = QuotaRequestSpec
    layout = {"Amount": ("pool", "guaranteed", "limit"), "Period": ("starts_at", "ends_at"), "Why": ()}
    labels = {
        "guaranteed": "More guaranteed GPUs",
        "limit": "Raise the limit by",
        "starts_at": "From",
        "ends_at": "Until",
    }


class DecisionForm(SpecForm):
    """The form that approves or refuses a request for quota. A refusal uses only its note."""

    spec = ApprovalSpec
    labels = {"guaranteed": "Guaranteed GPUs to add", "limit": "Raise the limit by"}
    hints = {"note": "The team reads it. It is needed to reduce or refuse."}


class MemberForm(SpecForm):
    spec = MemberSpec
    hints = {
        "username": "Someone new can sign in once an admin has let them in, under People.",
        "role": "Viewers read, members submit jobs, and leads also manage people, tokens and requests.",
    }


class RoleForm(EditForm[Membership]):
    spec = MemberSpec
    omitted = ("username",)
    hints = MemberForm.hints
    audited_as = "member."

    def read(self, row: Membership) -> dict[str, Any]:
        return {"role": row.hand_role or row.role}

    def lock(self) -> Membership:
        tenant, user = self.row.tenant, User.objects.select_for_update(no_key=True).get(pk=self.row.user_id)
        return tenant.memberships.select_for_update().filter(user=user).first() or Membership(tenant=tenant, user=user)

    def values(self) -> dict[str, Any]:
        return super().values() | {"username": self.row.user.username}


class PersonForm(SpecForm):
    spec = PersonSpec
    hints = {
        "username": "If the person is known, you are asked before their password is replaced.",
        "admin": "Sees and changes everything.",
    }

    def values(self) -> dict[str, Any]:
        """Returns the values. An unticked box removes admin rights only if the form was opened for this same person."""
        values = super().values()
        if not values["admin"] and values.get("username") != self.initial.get("username"):
            del values["admin"]
        return values


class TeamTokenForm(SpecForm):
    spec = TokenSpec
    hints = {
        "role": "What it may do in this team.",
        "scopes": "Any of read, submit, cancel and manage; all that its role allows, if empty.",
        "highest_tier": "It cannot submit a job above this tier, or move one there.",
        "expires_in": "Such as 90d; never, if empty.",
    }
    examples = {"name": "ci", "scopes": "read, submit, cancel"}


class OwnTokenForm(TeamTokenForm):
    omitted = ("role", "highest_tier")
    hints = {**TeamTokenForm.hints, "expires_in": f"Such as 30d; {PERSONAL_TOKEN_LIFE.days} days, if empty."}
    examples = {"name": "laptop"}


class RotationForm(SpecForm):
    spec = RotationSpec
    hints = {"overlap": "How long the old token works on, such as 1h. Give 0s if it has leaked."}

    def __init__(self, data: QueryDict | None) -> None:
        super().__init__(data, overlap="1d")
