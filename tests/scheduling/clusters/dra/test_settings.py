"""The settings and jobs that are refused because of a cluster's allocation mode, DRA or the device plugin."""

import pytest

from scheduling.actions.fleet.layouts import cancel_layout_change, request_layout
from scheduling.actions.jobs.cancel import cancel_job
from scheduling.models import Node
from tenants.actions.fleet import save_cluster, save_pool
from tenants.actor import COMMAND_LINE
from tenants.errors import Refusal
from tenants.hardware.mig_layouts import Layout
from tenants.models import Cluster, Pool

DRA = {"allocation": "dra"}


def set_cluster(**values):
    save_cluster(Cluster.objects.get(), values, actor=COMMAND_LINE)


def set_pool(**values):
    save_pool(Pool.objects.get(), values, actor=COMMAND_LINE)


def test_the_allocation_mode_changes_only_when_no_job_or_layout_change_depends_on_it(make_scenario):
    scenario = make_scenario(nodes=1, a=(8, 16))
    scenario.submit("A1", "1x8", minutes=5)
    scenario.submit("A2", "1x1", shared=True)
    set_cluster(dra_quota="memory")  # which means nothing yet
    with pytest.raises(Refusal, match="cannot change while jobs run in lab, such as A1"):
        set_cluster(**DRA)
    scenario.skip_to(6)
    with pytest.raises(Refusal, match="A2 waits"):
        set_cluster(**DRA)
    cancel_job(scenario.job("A2"), actor=COMMAND_LINE)
    change = request_layout([Node.objects.get()], Layout.time_sliced(8, 2), actor=COMMAND_LINE)
    with pytest.raises(Refusal, match=f"Layout change {change.pk} "):
        set_cluster(**DRA)
    cancel_layout_change(change, actor=COMMAND_LINE)
    set_cluster(**DRA)

    scenario.submit("A3", "1x8")
    for values in ({"allocation": "plugin"}, {"dra_quota": "devices"}):
        with pytest.raises(Refusal, match="while jobs run") as refused:
            set_cluster(**values)
        assert [refused.value.field] == list(values)


def test_features_that_dra_lacks_are_refused_whichever_is_set_first(make_scenario, visit):
    scenario = make_scenario(nodes=1, a=(8, 8))
    of_pools = ({"max_size": 16}, {"max_size": None}), ({"auto_layouts": True}, {"auto_layouts": False})
    for on, off in of_pools:
        set_pool(**on)
        with pytest.raises(Refusal, match=f"Pool h100 has .*{next(iter(on))}.* DRA"):
            set_cluster(**DRA)
        set_pool(**off)
    set_cluster(**DRA)
    for on, _ in of_pools:
        with pytest.raises(Refusal, match="DRA"):
            set_pool(**on)
    for values in ({"queueing": "volcano"}, {"numa_topology": True}):
        with pytest.raises(Refusal, match="DRA"):
            set_cluster(**values)
    with pytest.raises(Refusal, match="DRA, where Fairway offers no time slices"):
        scenario.submit("A1", "1x1", shared=True)

    editor = visit("admin").open(f"/admin/layouts/nodes/{Node.objects.get().pk}/")
    assert (editor.status, "lab uses DRA" in editor.text) == (409, True)
