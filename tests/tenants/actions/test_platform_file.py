import pytest

from tenants.actions.platform_file import apply_platform, export_platform
from tenants.actor import COMMAND_LINE
from tenants.errors import Forbidden, Refusal
from tenants.models import AuditEntry, Cluster, Quota, Tenant
from tests.support.platform_file import apply, export
from tests.support.world import PLATFORM


def test_applying_a_file_again_changes_nothing(world):
    assert apply_platform(PLATFORM, actor=COMMAND_LINE) == []


def test_an_export_changes_nothing_where_it_came_from(world):
    assert apply(export()) == []


def test_an_export_rebuilds_the_platform_elsewhere(world):
    apply("""
        clusters:
        - {name: prod, backend: kubernetes, queueing: kueue, kubeconfig: /etc/kube, topology: []}
        - {name: tiny, backend: simulated, fleet: [{model: L4, nodes: 1, cpu: 1500m, memory: 20 GB}]}
        tiers: [{name: ci, priority: 7, max_run: "1:30:00"}]
        tenants: [{name: "007", description: "null", quotas: {h100: {guaranteed: 2, weight: 0.5, lend_limit: 1}}}]
    """)
    exported = export()
    for model in (AuditEntry, Quota):
        model.objects.all().delete()
    Tenant.objects.update(parent=None)
    Tenant.objects.all().delete()
    Cluster.objects.exclude(name="lab").delete()

    assert apply(exported)
    assert export() == exported


def test_what_a_file_leaves_out_is_left_alone(world):
    [change] = apply("tenants: [{name: vision, quotas: {h100: {guaranteed: 12}}}]")

    assert (change.old, change.new) == ({"guaranteed": 8}, {"guaranteed": 12})
    vision = world.tenant("vision")
    assert (vision.quotas.get().limit, vision.parent.name, vision.memberships.count()) == (32, "research", 3)


def test_null_takes_a_cap_away(world):
    apply("tenants: [{name: vision, quotas: {h100: {limit: null}}}]")
    assert world.tenant("vision").quotas.get().limit is None


def test_a_key_with_nothing_after_it_is_empty_text(world):
    apply("tenants:\n- name: robots\n  description:\n")
    assert world.tenant("robots").description == ""


def test_a_dry_run_reports_changes_and_keeps_none(world):
    before = export(), AuditEntry.objects.count()
    assert [change.action for change in apply("tenants: [{name: robots}]", dry_run=True)] == ["tenant.create"]
    assert (export(), AuditEntry.objects.count()) == before


def test_a_parent_may_come_later_and_is_taken_for_a_department(world):
    apply("tenants: [{name: arms, parent: robots}, {name: robots}]")
    assert world.tenant("arms").parent.kind == "department"


def test_quota_can_move_between_teams_in_either_order(world):
    apply("""
        tenants:
        - {name: vision, quotas: {h100: {guaranteed: 32}}}
        - {name: speech, quotas: {h100: {guaranteed: 0}}}
    """)
    assert world.tenant("vision").quotas.get().guaranteed == 32


@pytest.mark.parametrize(
    ("entries", "field", "cause"),
    [
        ("{name: a, quota: {}}", "tenants.1.quota", "Did you mean quotas?"),
        ("{name: a, quotas: {h100: {guarantee: 1}}}", "tenants.1.quotas.h100.guarantee", "Did you mean guaranteed?"),
        ("{name: a, quotas: {a100: {}}}", "tenants.1.quotas.a100", "no pool named 'a100'"),
        ("{name: a, quotas: {h100: {guaranteed: 4, limit: 2}}}", "tenants.1.quotas.h100.limit", "below the guarantee"),
        ("{name: a, quotas: {h100: {weight: .nan}}}", "tenants.1.quotas.h100.weight", "valid number"),
        ("{name: a, quotas: {h100: {guaranteed: 9}}}", "tenants.1.quotas.h100.guaranteed", "33 GPUs, but it has 32"),
        ("{name: a, members: {ann: boss}}", "tenants.1.members.ann.role", "The choices are viewer, member, lead"),
        ("{name: Vision}", "tenants.1.name", "lower-case"),
        ("{description: nameless}", "tenants.1.name", "required"),
        ("{name: fine}", "tenants.1.name", "listed twice"),
        ("{name: a, parent: vision}", "tenants.1.parent", "is a team"),
        ("{name: a, parent: b}, {name: b, parent: a}", "tenants.1.parent", "circle"),
        ("{name: a, namespace: kube-system}", "tenants.1.namespace", "reserved"),
        ("{name: a, namespace: team-vision}", "tenants.1.namespace", "already exists"),
        ("{name: vision, namespace: other}", "tenants.1.namespace", "cannot change"),
        ("just-a-name", "tenants.1", "dictionary"),
    ],
)
def test_an_error_names_its_path_in_the_file_and_rolls_back_all_changes(world, entries, field, cause):
    before = export()
    with pytest.raises(Refusal) as caught:
        apply(f"tenants: [{{name: fine}}, {entries}]")

    assert cause in caught.value.problems[field]
    assert export() == before


def test_the_tree_is_five_deep_at_most(world):
    apply(f"tenants: [{{name: d1}}, {', '.join(f'{{name: d{n + 1}, parent: d{n}}}' for n in range(1, 5))}]")
    with pytest.raises(Refusal, match="5 deep"):
        apply("tenants: [{name: d1, parent: research}]")


def test_only_an_admin_applies_or_exports(world):
    with pytest.raises(Forbidden):
        apply_platform({}, actor=world.actor("lead"))
    with pytest.raises(Forbidden):
        export_platform(actor=world.actor("lead"))
