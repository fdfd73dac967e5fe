import pytest

from tenants.actions.access.people import issue_password
from tenants.actions.fleet import save_tier
from tenants.actions.tenants import set_quota
from tenants.errors import Conflict
from tenants.models import AuditEntry, Tier
from tests.support.quota_requests import approve, ask


def set_vision(world, **values):
    set_quota(world.tenant("vision"), world.pool(), values, actor=world.actor("admin"))


def test_an_entry_says_who_changed_what_from_what(world):
    set_vision(world, guaranteed=12, limit=32)

    entry = AuditEntry.objects.first()
    assert (entry.actor, entry.action, entry.target) == ("admin", "quota.update", "vision in h100")
    assert (entry.old, entry.new, entry.at) == ({"guaranteed": 8}, {"guaranteed": 12}, world.clock.now)


def test_an_approval_records_the_quota_before_and_after(world):
    approve(world, ask(world, 8), guaranteed=4, note="Half.")

    entry = AuditEntry.objects.first()
    assert (entry.action, entry.note) == ("request.reduce", "Half.")
    assert (entry.old, entry.new) == ({"guaranteed": 8, "limit": 32}, {"pool": "h100", "guaranteed": 12, "limit": 36})


def test_neither_a_no_op_nor_a_refused_change_is_recorded(world):
    before = AuditEntry.objects.count()
    set_vision(world, guaranteed=8)
    with pytest.raises(Conflict):
        set_vision(world, guaranteed=32)
    assert AuditEntry.objects.count() == before


def test_a_team_sees_its_own_entries_and_only_admins_the_platforms(world):
    save_tier(Tier.objects.get(name="training"), {"grace": "1m"}, actor=world.actor("admin"))

    assert {entry.tenant.name for entry in AuditEntry.objects.visible_to(world.actor("lead"))} == {"vision"}
    assert AuditEntry.objects.visible_to(world.actor("admin")).first().new == {"grace": "1m"}


def test_a_password_is_never_recorded(world):
    user, password = issue_password({"username": "lead"}, actor=world.actor("admin"))

    recorded = str(list(AuditEntry.objects.values()))
    assert password not in recorded
    assert user.password not in recorded
