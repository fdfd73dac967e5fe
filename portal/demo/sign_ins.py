"""The demo's generated passwords, which are saved in the data folder so that each start can print them again."""

import json
from dataclasses import asdict, dataclass

from django.conf import settings

from portal.config.datadir import atomic_write
from portal.demo.scenario import ROLES
from tenants.actions.access.people import issue_password
from tenants.actor import COMMAND_LINE

FILE_NAME = "demo-sign-ins.json"


@dataclass(frozen=True)
class SignIn:
    username: str
    password: str
    role: str


def issue_sign_ins() -> list[SignIn]:
    sign_ins = [
        SignIn(name, issue_password({"username": name, "admin": name == "admin"}, actor=COMMAND_LINE)[1], role)
        for name, role in ROLES.items()
    ]
    with atomic_write(settings.DATA_DIR / FILE_NAME) as draft:
        draft.write_text(json.dumps([asdict(sign_in) for sign_in in sign_ins], indent=2))
    return sign_ins


def read_sign_ins() -> list[SignIn]:
    """Returns the saved sign-ins, or none if their file is missing or damaged."""
    try:
        return [SignIn(**entry) for entry in json.loads((settings.DATA_DIR / FILE_NAME).read_text())]
    except (FileNotFoundError, TypeError, ValueError):
        return []
