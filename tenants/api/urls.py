"""The API routes of this app."""

from django.urls import path
from rest_framework.routers import SimpleRouter

from tenants.api import audit, people, platform, quotas, tokens
from tenants.api.team_requests import TeamRequests

router = SimpleRouter(use_regex_path=False)
router.register("clusters", platform.Clusters, "cluster")
router.register("pools", platform.Pools, "pool")
router.register("tiers", platform.Tiers, "tier")
router.register("tenants", platform.Tenants, "tenant")
router.register("tenants/<slug:tenant>/quotas", quotas.Quotas, "quota")
router.register("tenants/<slug:tenant>/members", people.Members, "member")
router.register("tenants/<slug:tenant>/tokens", tokens.TenantTokens, "token")
router.register("me/tokens", tokens.OwnTokens, "own-token")
router.register("quota-requests", quotas.QuotaRequests, "quota-request")
router.register("team-requests", TeamRequests, "team-request")
router.register("audit", audit.Audit, "audit")

urlpatterns = [
    path("me/", people.Me.as_view({"get": "retrieve"}), name="me"),
    path("me/email/", people.OwnEmail.as_view({"get": "retrieve", "put": "update"}), name="own-email"),
    *router.urls,
]
