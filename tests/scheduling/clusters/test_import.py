"""Importing a cluster's existing queues: the survey, the proposed platform document, and applying it."""

from collections import Counter

import pytest

from scheduling.actions.fleet.clusters import import_survey
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.survey.kueue import KueueObjects, find_kueue_tenants
from scheduling.clusters.kubernetes.survey.nodes import NodeSets, choose_preset
from scheduling.clusters.kubernetes.survey.volcano import find_volcano_tenants
from scheduling.clusters.proposal import PortalState, propose
from scheduling.clusters.survey import FoundQuota, FoundTenant, Notes, Survey
from tenants.actions.fleet import save_cluster
from tenants.actions.platform_file import export_platform
from tenants.actor import COMMAND_LINE
from tenants.errors import Forbidden, Invalid
from tenants.hardware.topology_presets import PRESETS, preset_levels
from tenants.models import AuditEntry, Cluster, Tenant
from tests.support.builders.cluster_objects import cluster_queue, cohort, flavor, local_queue, node, volcano_queue

H100S = [node(f"h{index}", "H100", zone="east") for index in range(6)]
CONFIG = KubernetesConfig("owner")
FLEET = NodeSets([*H100S, node("l0", "L4"), node("l1", "L4")], CONFIG)  # 48 and 16 GPUs
FLAVORS = [flavor("h100", "H100"), flavor("l4", "L4"), flavor("any"), flavor("east", nodeLabels={"zone": "east"})]
NAMESPACES = {"web": {}, "ml-a": {"group": "a"}, "ml-b": {"group": "b"}}
EMPTY = PortalState("lab", max_depth=5)


def from_kueue(*objects):
    kinds = ("ClusterQueue", "Cohort", "LocalQueue")
    queues, cohorts, local_queues = ([obj for obj in objects if obj["kind"] == kind] for kind in kinds)
    notes = Notes()
    tenants = find_kueue_tenants(KueueObjects(queues, cohorts, FLAVORS, local_queues, NAMESPACES), FLEET, notes)
    return Survey(FLEET.gpus, tenants=tenants, notes=notes.sentences())


def from_volcano(*queues, fleet=None, **users):
    notes, fleet = Notes(), fleet or NodeSets(H100S, CONFIG)
    used = {queue: Counter(namespaces.split()) for queue, namespaces in users.items()}
    tenants = find_volcano_tenants([volcano_queue("root", None), volcano_queue("default"), *queues], used, fleet, notes)
    return Survey(fleet.gpus, tenants=tenants, notes=notes.sentences())


def outline(proposal):
    """Returns each proposed tenant as text.

    In `org/a@ml-a h100=8,12,2*3` the parts are parent, name, namespace, pool, guarantee, limit, lending limit and
    weight.
    """

    def quota(pool, figures):
        numbers = ",".join(str(figures.get(key, "")) for key in ("guaranteed", "limit", "lend_limit")).rstrip(",")
        return f" {pool}={numbers}" + (f"*{figures['weight']:g}" if "weight" in figures else "")

    return [
        "/".join(filter(None, (entry.get("parent"), entry["name"])))
        + (
            f"@{entry['namespace']}"
            if entry.get("namespace", f"team-{entry['name']}") != f"team-{entry['name']}"
            else ""
        )
        + "".join(quota(*item) for item in entry.get("quotas", {}).items())
        for entry in proposal.document.get("tenants", ())
    ]


def weighing(weight):
    return {"fairSharing": {"weight": weight}}


def selecting(group):
    return {"namespaceSelector": {"matchLabels": {"group": group}}}


CHAIN = [cohort(f"c{depth}", f"c{depth - 1}" if depth else None) for depth in range(6)]
CASES = {
    "limits and weight": (
        from_kueue(cluster_queue("a", "org", weighing("1500m"), h100=(8, 4, 2)), local_queue("ml-a", "a")),
        ["org h100=8,8", "org/a@ml-a h100=8,12,2*1.5"],
        "outside a root Cohort",
    ),
    "a Cohort's quota adds to its children's": (
        from_kueue(
            *(cohort("org", h100=10), cohort("lab", "org", h100=(4, 6, 100)), cohort("plain", "org")),
            *(cluster_queue("a", "lab", h100=8), cluster_queue("b", "plain", h100=2)),
        ),
        ["org h100=24,24", "org/lab h100=12,18,12", "lab/a h100=8", "org/plain", "plain/b h100=2"],
        "each gets a new one: ClusterQueue a, ClusterQueue b.",
    ),
    "no Cohort": (from_kueue(cluster_queue("a", h100=8)), ["a h100=8,8"], "in no Cohort"),
    "a flavor by other labels, and two of one model": (
        from_kueue(cluster_queue("a", "org", h100=(8, 1, 2), east=(4, 1), l4=3)),
        ["org h100=12,12 l4=3,3", "org/a h100=12,14,6 l4=3"],
        "",
    ),
    "a flavor of all nodes": (from_kueue(cluster_queue("a", any=9)), ["a h100=7,7 l4=2,2"], "split by the models"),
    "a missing flavor": (from_kueue(cluster_queue("a", gone=8)), [], "match no GPU node, are not carried over: gone"),
    "only CPUs": (from_kueue(cluster_queue("a", resource="cpu", any=64)), [], "Quotas of cpu are not carried"),
    "a queue for each model": (
        from_kueue(cluster_queue("x", spec=selecting("b"), h100=8), cluster_queue("y", spec=selecting("b"), l4=2)),
        ["ml-b@ml-b h100=8,8 l4=2,2"],
        "become one team",
    ),
    "several namespaces": (
        from_kueue(cluster_queue("web", h100=1), *(local_queue(name, "web") for name in NAMESPACES)),
        ["web@web h100=1,1"],
        "ClusterQueue web (web, of 3)",
    ),
    "a reserved namespace": (
        from_kueue(cluster_queue("a", h100=1), local_queue("default", "a")),
        ["a h100=1,1"],
        "each gets a new one",
    ),
    "more than the pool has": (
        from_kueue(cluster_queue("a", "org", h100=("3k", "1G")), cluster_queue("b", "org", h100=("1k", 0, 500))),
        ["org h100=48,4000", "org/a h100=36", "org/b h100=12,1000,12"],
        "h100 (4,000 GPUs to 48)",
    ),
    "names": (
        from_kueue(cluster_queue("ml", "ml", h100=1), cluster_queue("a.b" + "c" * 60, spec=weighing("0"), h100=1)),
        ["ml-department h100=1,1", "ml-department/ml h100=1", f"a-b{'c' * 37} h100=1,1*0.001"],
        "Cohort ml (ml-department)",
    ),
    "a circle": (
        from_kueue(cohort("x", "y"), cohort("y", "x"), cluster_queue("a", "y", h100=1)),
        ["x h100=1,1", "x/y", "y/a h100=1"],
        "form a circle",
    ),
    "too deep": (
        from_kueue(*CHAIN, cluster_queue("a", "c5", h100=1)),
        ["c0 h100=1,1", "c0/c1", "c1/c2", "c2/c3", "c3/a h100=1"],
        "too deep; their teams move up: Cohort c4, Cohort c5.",
    ),
    "what the engine decides": (
        from_kueue(cluster_queue("a", spec={"preemption": {"withinClusterQueue": "LowerPriority"}}, h100=1)),
        ["a h100=1,1"],
        "own order and preemption",
    ),
    "a tree of Volcano's": (
        from_volcano(
            volcano_queue("org", deserved=24, capability=40),
            volcano_queue("a", "org", weight=3, deserved=16, capability=32, guarantee=4),
            volcano_queue("b", "org", guarantee=2),
            a="web ml-a ml-a",
        ),
        ["org h100=24,40", "org/a@ml-a h100=16,32,12*3", "org/b h100=2,,0"],
        "Queue a (ml-a, of 2)",
    ),
    "only weights": (
        from_volcano(volcano_queue("org"), volcano_queue("a", "org", weight=2), default="web"),
        ["org", "org/a h100=0*2"],
        "Volcano's own and has no GPU quota: Queue default",
    ),
    "Volcano on two models": (
        from_volcano(volcano_queue("a", deserved=8, capability=16), fleet=FLEET),
        ["a h100=6,12 l4=2,4"],
        "does not tell GPU models apart",
    ),
}


@pytest.mark.parametrize(("survey", "tenants", "note"), CASES.values(), ids=CASES)
def test_queues_are_imported_as_tenants_and_a_second_import_changes_nothing(db, survey, tenants, note):
    proposal = propose(survey, EMPTY)
    assert outline(proposal) == tenants
    assert note in "\n".join(proposal.notes)

    cluster = save_cluster(None, {"name": "lab", "backend": "kubernetes"}, actor=COMMAND_LINE)
    import_survey(cluster, survey, actor=COMMAND_LINE)
    assert Tenant.objects.count() == len(tenants)
    entries = AuditEntry.objects.count()
    assert import_survey(cluster, survey, actor=COMMAND_LINE)[0] == []
    assert AuditEntry.objects.count() == entries


@pytest.mark.parametrize(
    ("models", "taken", "names"),
    [
        ("NVIDIA-H100-80GB-HBM3 Tesla-T4", "", "h100 t4"),
        (
            "NVIDIA-A100-80GB-PCIe NVIDIA-A100-SXM4-40GB NVIDIA-A100-SXM4-80GB",
            "",
            "a100-80gb-pcie a100-40gb a100-sxm4-80gb",
        ),
        ("NVIDIA-H200 NVIDIA-H200-NVL", "", "h200 h200-nvl"),
        ("NVIDIA-RTX-6000-Ada-Generation", "", "rtx-6000"),
        ("H100 NVIDIA-H100", "", "h100 nvidia-h100"),
        ("H100", "h100", "h100-lab"),
        ("H100", "h100 h100-lab", "h100-lab-2"),
        ("NVIDIA X_" + "y" * 60, "", "nvidia x-" + "y" * 38),
    ],
)
def test_a_pool_gets_the_shortest_free_name_of_its_model(models, taken, names):
    known = PortalState("lab", 5, sizes=dict.fromkeys(taken.split(), 8))
    pools = propose(Survey(dict.fromkeys(models.split(), 8)), known).document["pools"]
    assert [pool["name"] for pool in pools] == names.split()


@pytest.mark.parametrize("preset", PRESETS)
def test_each_preset_is_recognised(preset):
    labelled = node("a", **dict.fromkeys(PRESETS[preset].values(), "1"))
    assert choose_preset(NodeSets([labelled], CONFIG)) == (preset, preset_levels(preset))


def test_the_best_matching_preset_is_chosen_without_the_levels_that_no_node_has():
    _, spine, leaf = PRESETS["eks"].values()
    labelled = node("a", **dict.fromkeys((spine, leaf, "nvidia.com/gpu.clique"), "1"))
    assert choose_preset(NodeSets([labelled], CONFIG)) == ("eks", preset_levels("eks")[1:])
    assert choose_preset(FLEET) == ("", [])


@pytest.mark.parametrize(("absent", "is_replaced"), [(["block", "rack"], True), (["block"], False), ([], False)])
def test_a_topology_is_kept_if_its_labels_are_there(absent, is_replaced):
    survey = Survey(preset="gke", topology=preset_levels("gke"), absent_labels=absent)
    assert bool(propose(survey, PortalState("lab", 5, ("block", "rack"))).document) == is_replaced


def team(name, namespace="", parent=None, **quotas):
    found = {model.replace("_", "-"): FoundQuota(gpus) for model, gpus in quotas.items()}
    return FoundTenant(name, f"ClusterQueue {name}", True, parent, namespace, found)


def test_an_import_leaves_existing_tenants_and_quotas_unchanged(world):
    """The portal's h100 has 32 GPUs, of which 24 are guaranteed already."""
    before = export_platform(actor=COMMAND_LINE)
    tenants = [
        FoundTenant("research", "Cohort research", False, quotas={"H100-80GB": FoundQuota(0, 1)}),
        team("eyes", "team-vision", H100_80GB=1),
        team("speech", "elsewhere", H100_80GB=1),
        team("robots", parent="research", H100_80GB=16),
    ]
    _, notes = import_survey(Cluster.objects.get(), Survey({"H100-80GB": 32}, tenants=tenants), actor=COMMAND_LINE)
    after = export_platform(actor=COMMAND_LINE)
    (robots,) = (entry for entry in after["tenants"] if entry["name"] == "robots")
    after["tenants"].remove(robots)
    assert after == before
    assert (robots["parent"], robots["quotas"]["h100"]["guaranteed"]) == ("research", 8)
    assert "Left out, as another tenant has their name or namespace: ClusterQueue speech." in notes


def test_a_team_gains_a_quota_in_another_cluster_but_a_removed_one_stays_removed(world, clock):
    Tenant.objects.filter(name="speech").update(removed_at=clock.now)
    edge = save_cluster(None, {"name": "edge", "backend": "kubernetes"}, actor=COMMAND_LINE)
    tenants = [team("eyes", "team-vision", H100_80GB=4), team("speech", H100_80GB=4)]
    changes, _ = import_survey(edge, Survey({"H100-80GB": 8}, tenants=tenants), actor=COMMAND_LINE)
    assert [change.target for change in changes] == ["h100-edge", "vision in h100-edge"]
    assert AuditEntry.objects.first().action == "cluster.import"


def test_an_import_is_for_admins_and_is_all_or_nothing(world):
    cluster, before = Cluster.objects.get(), export_platform(actor=COMMAND_LINE)
    survey = Survey(tenants=[team("fine"), team("unfit", "kube-system")])
    with pytest.raises(Forbidden):
        import_survey(cluster, survey, actor=world.actor("lead"))
    with pytest.raises(Invalid, match="reserved"):
        import_survey(cluster, survey, actor=COMMAND_LINE)
    assert export_platform(actor=COMMAND_LINE) == before
