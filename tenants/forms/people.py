"""The forms for a person's details and removal, and for requests for a new team."""

from typing import Any

from tenants.forms.base import SpecForm
from tenants.forms.edits import EditForm
from tenants.forms.fleet import NAME_HINT
from tenants.models import User
from tenants.models.locks import lock_admins
from tenants.specs.people import EmailSpec, PersonChangeSpec, RemovalSpec, TeamApprovalSpec, TeamRequestSpec


class EmailForm(EditForm[User]):
    spec = EmailSpec
    audited_as = "person."
    labels = {"email": "Email address"}

    def values(self) -> dict[str, str]:
        return {"email": self.cleaned_data["email"]}


class PersonChangeForm(EditForm[User]):
    spec = PersonChangeSpec
    audited_as = "person."
    labels = {"email": "Email address", "sso_subject": "Single sign-on subject"}
    hints = {
        "email": "For notifications.",
        "sso_subject": "Whoever has this ID at the provider signs in as this person. Empty it to disconnect them.",
        "admin": "Sees and changes everything.",
    }

    def read(self, row: User) -> dict[str, Any]:
        return {"email": row.email, "admin": row.is_superuser, "sso_subject": row.sso_subject if row.uses_sso else ""}

    def lock(self) -> User:
        lock_admins()
        return super().lock()

    def values(self) -> dict[str, object]:
        """Returns the posted values, emptied ones included, since leaving one out would keep it."""
        return {name: value for name, value in self.cleaned_data.items() if name in self.data or name == "admin"}


class RemovalForm(SpecForm):
    spec = RemovalSpec
    labels = {"keep_jobs": "Keep their jobs", "keep_team_tokens": "Keep the team tokens that they made"}


class TeamRequestForm(SpecForm):
    spec = TeamRequestSpec
    hints = {
        "name": NAME_HINT,
        "description": "One line, for the team's page.",
        "reason": "Who is in it, what it will run, and in which department it belongs.",
    }


class TeamDecisionForm(SpecForm):
    """The form that approves or refuses a request for a team. A refusal uses only its note."""

    spec = TeamApprovalSpec
    labels = {"parent": "Department"}
    hints = {"name": NAME_HINT, "note": "The asker reads it. It is needed to refuse."}
