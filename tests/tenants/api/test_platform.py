import pytest

from tenants.models import Quota

FLEET = [{"model": "L4", "nodes": 2}]


def test_an_admin_builds_a_platform(api):
    admin = api("admin")
    for path, body in (
        ("clusters/", {"name": "edge", "backend": "simulated", "fleet": FLEET}),
        ("pools/", {"name": "l4", "cluster": "edge", "model": "L4"}),
        ("tiers/", {"name": "ci", "priority": 200, "grace": "90s"}),
        ("tenants/", {"name": "robots", "parent": "research"}),
    ):
        created = admin.post(path, body)
        assert (created.status, created.json) == (201, admin.get(f"{path}{body['name']}/").json)

    assert [(pool["name"], pool["gpus"]) for pool in admin.get("pools/?cluster=edge").results] == [("l4", 16)]
    assert admin.get("tenants/robots/").json["namespace"] == "team-robots"


def test_a_patch_changes_only_what_it_names(api):
    before = api("admin").get("tiers/training/").json
    assert api("admin").patch("tiers/training/", {"grace": "90s"}).json == before | {"grace": "1m30s"}
    assert api("admin").patch("tiers/training/", {"name": "other"}).problem == (400, "invalid", "name")


def test_a_name_cannot_be_taken_twice(api):
    assert api("admin").post("tenants/", {"name": "vision"}).problem == (400, "invalid", "name")


def test_only_admins_see_how_a_cluster_is_reached(api):
    cluster = {"name": "prod", "backend": "kubernetes", "kubeconfig": "/etc/prod.conf", "context": "prod-admin"}
    assert api("admin").post("clusters/", cluster).json.items() >= cluster.items()

    for path in ("clusters/", "clusters/prod/", "audit/"):
        answer = api("lead").get(path)
        assert answer.status == 200
        assert b"prod.conf" not in answer.body
        assert b"prod-admin" not in answer.body


def test_another_tenant_is_not_found_and_ones_own_cannot_be_changed(api):
    assert [tenant["name"] for tenant in api("lead").get("tenants/").results] == ["vision"]
    for path in ("tenants/speech/", "tenants/speech/quotas/", "tenants/speech/members/", "tenants/speech/tokens/"):
        assert api("lead").get(path).body == api("lead").get(path.replace("speech", "nobody")).body
        assert api("lead").get(path).problem == (404, "not_found", None)
    assert api("lead").put("tenants/vision/quotas/h100/", {"guaranteed": 16}).problem == (403, "forbidden", None)


def test_a_quota_is_patched_replaced_and_removed(api):
    admin, path = api("admin"), "tenants/vision/quotas/h100/"
    quota = {"pool": "h100", "guaranteed": 12, "limit": 32, "weight": 1, "lend_limit": None}
    quota |= {"budget_hours": None, "budget_percent": None, "budget_window": "7d", "budget_hard": False}

    assert admin.patch(path, {"guaranteed": 12}).json == quota
    assert admin.put(path, {"guaranteed": 12}).json == quota | {"limit": None}
    assert admin.put(path, {"guaranteed": 17}).problem == (409, "overcommitted", "guaranteed")
    assert admin.delete(path).status == 204
    assert admin.get("tenants/vision/quotas/").results == []
    assert admin.put(path, {"guaranteed": 12, "limit": 32}).json == quota


@pytest.mark.parametrize("gpus", [-1, 0.5, 2**63, "many", True, None, [8]])
def test_an_invalid_gpu_count_is_a_field_error(api, gpus):
    answer = api("admin").patch("tenants/vision/quotas/h100/", {"guaranteed": gpus})

    assert answer.problem == (400, "invalid", "guaranteed")
    assert Quota.objects.get(tenant__name="vision").guaranteed == 8
