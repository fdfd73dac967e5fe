"""Builds the demo in an empty portal. Its passwords are saved in the data folder, so that each start can print them."""

import json
from dataclasses import asdict, dataclass
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from portal.config.datadir import atomic_write
from portal.demo.example_jobs import start_locality_jobs, submit_member_jobs, submit_role_jobs, submit_slice_jobs
from portal.demo.history.gpu_use import store_gpu_use
from portal.demo.history.replay import LENGTH, simulate_history
from portal.demo.history.rows import store_history
from portal.demo.organisation import ask_for_a_team, audited_at, set_up_platform, set_up_requests
from portal.demo.scenario import CLUSTER, ROLES
from portal.notifications.routing.collect import collect_notifications
from scheduling.control.cycle import run_cycle
from scheduling.models import ClusterStatus
from tenants.access import actor_for_user
from tenants.actions.access.people import issue_password
from tenants.actions.audit import record
from tenants.actor import COMMAND_LINE
from tenants.errors import Conflict
from tenants.models import AuditEntry, Cluster, Tenant, User

FILE_NAME = "demo-sign-ins.json"
BUILT = "demo.create"  # the audit entry that marks a portal as the demo


@dataclass(frozen=True)
class DemoAccount:
    username: str
    password: str
    role: str


def issue_sign_ins() -> list[DemoAccount]:
    sign_ins = [
        DemoAccount(name, issue_password({"username": name, "admin": name == "admin"}, actor=COMMAND_LINE)[1], role)
        for name, role in ROLES.items()
    ]
    with atomic_write(settings.DATA_DIR / FILE_NAME) as draft:
        draft.write_text(json.dumps([asdict(sign_in) for sign_in in sign_ins], indent=2))
    return sign_ins


def read_sign_ins() -> list[DemoAccount]:
    """Returns the saved sign-ins, or none if their file is missing or damaged."""
    try:
        return [DemoAccount(**entry) for entry in json.loads((settings.DATA_DIR / FILE_NAME).read_text())]
    except (FileNotFoundError, TypeError, ValueError):
        return []


@transaction.atomic
def prepare() -> list[DemoAccount]:
    """Builds the demo if that has not been done, and returns its sign-ins.

    It issues new passwords if their file is lost.
    """
    if AuditEntry.objects.filter(action=BUILT).exists():
        return read_sign_ins() or issue_sign_ins()
    if Cluster.objects.exists() or Tenant.objects.exists() or User.objects.exists():
        raise Conflict(
            "portal_not_empty",
            f"This portal already has clusters, tenants or people of its own, so the demo will not be mixed in. "
            f"Set FAIRWAY_DATA_DIR to a new folder; it is now {settings.DATA_DIR}.",
        )
    now = timezone.now()
    installed_at = now - LENGTH - timedelta(days=1)
    with audited_at(installed_at):
        record(BUILT, CLUSTER, actor=COMMAND_LINE, note="The fleet, the teams and their history are simulated.")
        sign_ins = issue_sign_ins()
    admin = actor_for_user(User.objects.get(is_superuser=True))
    set_up_platform(installed_at, admin)
    set_up_requests(installed_at, now, admin)
    ask_for_a_team()
    cluster = Cluster.objects.get(name=CLUSTER)
    run_cycle(cluster.pk)  # finds the nodes
    store_history(cluster, simulate_history(cluster, now))
    store_gpu_use(now)
    submit_slice_jobs()
    submit_role_jobs()
    submit_member_jobs()
    # that cycle ran before the history was stored, so usage is metered again
    ClusterStatus.objects.update(metered_at=None)
    start_locality_jobs()
    collect_notifications(first_look_back=timedelta(days=10))  # so that the inboxes are not empty
    return sign_ins
