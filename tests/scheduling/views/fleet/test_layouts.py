"""The MIG layout editor, and requesting a layout through the API."""

import re

from django.test import Client

from scheduling.models import LayoutChange, Node
from tenants.hardware.mig_layouts import Layout
from tenants.models import Cluster

OFFER = "1 whole GPU, 7 \N{MULTIPLICATION SIGN} 4g.40gb, 6 \N{MULTIPLICATION SIGN} 2g.20gb"


def test_the_editor_offers_only_legal_mixes_and_starts_a_change(world, visit):
    world.cycle()
    admin, url = visit("admin"), f"/admin/layouts/nodes/{Node.objects.first().pk}/"
    page = admin.open(url)
    assert "no memory isolation" in page.part("no-isolation")
    for edit in ("add 0 4g.40gb", "add 0 2g.20gb", "add 0 3g.40gb", "copy 0", "remove 1 2g.20gb", "clear 7"):
        page = admin.press(url, {"card": page.fields["card"], "edit": edit})
    offered = re.findall(r'value="add 0 (\S+)"(?![^>]*aria-disabled)', page.html)
    assert offered == ["1g.10gb", "1g.10gb+me", "1g.20gb"]
    assert page.part("draft") == f"Each node will offer {OFFER}."

    form = {"card": page.fields["card"], "kind": "mig", "timeout": "1 hour", "node": ["node-001", "node-003"]}
    assert admin.press(url, form | {"node": []}).problem("node") == "Choose at least one node."
    assert "Give a unit" in admin.press(url, form | {"timeout": "15"}).problem("timeout")
    assert "from 5 minutes to a day" in admin.press(url, form | {"timeout": "1 week"}).problem("timeout")
    assert "need 9 memory slices" in admin.press(url, form | {"card": ["3g.40gb 3g.40gb 1g.10gb"] * 8}).text
    assert admin.press(url, form | {"reason": "<script>"}).part("progress") == "0 of 2 nodes done in lab."
    assert "node-001 is part of layout change" in admin.press(url, form).text
    admin.press(url, form | {"kind": "time", "replicas": 3, "node": "node-002"})
    assert {change.timeout_s for change in LayoutChange.objects.all()} == {3600}
    world.run_for(600, step=200)
    assert Node.objects.get(name="node-003").layout == Layout.of(text.split() for text in form["card"])
    listed = admin.open("/admin/layouts/").part("nodes")
    offer = re.search(r"2 nodes H100-80GB in lab Each offers (.*?)\. ", listed)[1]
    assert sorted(offer.split(", ")) == sorted(OFFER.split(", "))  # PostgreSQL's jsonb reorders the stored profiles
    assert "It offers 24 time slices" in listed
    for page in map(admin.open, (url, "/admin/layouts/", f"/admin/layouts/changes/{LayoutChange.objects.last().pk}/")):
        assert not re.search(r"<style|<[^>]+ (style|on[a-z]+)=|<script(?![^>]* src=)", page.html)


def test_the_api_requests_and_follows_a_change(world):
    world.cycle()
    api = Client(headers={"Authorization": f"Bearer {world.token('admin')}"})
    layout = {"cards": [{"3g.40gb": 2}, *[{}] * 7], "time_slices": None}

    def post(**changes):
        body = {"cluster": "lab", "nodes": ["node-002"], "layout": layout, **changes}
        return api.post("/api/v1/layout-changes/", body, "application/json")

    for changes, cause in (
        ({"nodes": ["node-9"]}, "no GPU node named node-9"),
        ({"layout": {"cards": [{}]}}, "has 8 cards"),
        ({"layout": {"cards": [{"1g.5gb": 1}] * 8}}, "no profile '1g.5gb'"),
        ({"layout": layout | {"time_slices": 2}}, "never both"),
        ({"layout": {"cards": [{}] * 8}}, "that layout already"),
        ({"timeout": "1s"}, "from 5 minutes"),
    ):
        assert cause in post(**changes).json()["detail"]
    url = f"/api/v1/layout-changes/{post().json()['id']}/"
    world.run_for(400, step=200)
    change = api.get(url).json()
    assert (change["state"], change["steps"][0]["state"], change["timeout"]) == ("done", "done", "15m")
    (node,) = api.get("/api/v1/layouts/?name=node-002").json()["results"]
    assert node["layout"] == layout
    assert {"4g.40gb": 1, "3g.40gb": 1} in api.get(f"/api/v1/layouts/{node['id']}/mixes/").json()["mixes"]
    assert api.post(f"{url}retry/", {}, "application/json").json()["code"] == "not_failed"
    Cluster.objects.update(allocation="dra")
    assert post(nodes=["node-001"]).json()["code"] == "uses_dra"
