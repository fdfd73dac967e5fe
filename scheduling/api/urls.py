"""The API routes of the `scheduling` app. Several viewsets may share one prefix."""

from rest_framework.routers import SimpleRouter

from scheduling.api.fleet import (
    alerts,
    clusters,
    cordons,
    fleet_map,
    gpu_use,
    layouts,
    maintenance,
    platform_file,
    scale_ups,
)
from scheduling.api.jobs import checkpoints, endpoints, own_work, sweeps, templates
from scheduling.api.quotas import approvals, quota_usage
from scheduling.api.reports import fairness, usage
from scheduling.api.tenants import isolation, lifecycle, people, team

router = SimpleRouter(use_regex_path=False)
router.register("quotas", quota_usage.QuotaUsages, "standing")
router.register("quota-requests", approvals.WhatIfs, "api-request")
router.register("quota-moves", approvals.QuotaMoves, "api-quota-move")
router.register("tenants/<slug:tenant>/quotas", approvals.QuotaPreviews, "api-quota")
router.register("tenants", approvals.TenantEditPreviews, "tenant-edit")
router.register("audit", approvals.Reverts, "api-audit")
router.register("maintenance", maintenance.MaintenanceWindows, "maintenance")
router.register("cordons", cordons.Cordons, "api-cordon")
router.register("clusters", fleet_map.Maps, "api-map")
router.register("clusters", clusters.ClusterSetup, "api-connecting")
router.register("platform", platform_file.Platform, "platform")
router.register("clusters", platform_file.ClusterRemoval, "cluster-removal")
router.register("pools", platform_file.PoolRemoval, "pool-removal")
router.register("tiers", platform_file.TierRemoval, "tier-removal")
router.register("attention", alerts.AdminAlerts, "attention")
router.register("fairness", fairness.Fairness, "api-fairness")
router.register("tenants", isolation.Isolations, "api-isolation")
router.register("tenant-previews", lifecycle.TenantPreviews, "tenant-preview")
router.register("layouts", layouts.NodeLayouts, "node-layout")
router.register("layout-changes", layouts.LayoutChanges, "api-layout-change")
router.register("layout-recommendations", layouts.Recommendations, "layout-recommendation")
router.register("people", people.People, "person")
router.register("scale-ups", scale_ups.ScaleUps, "scale-up")
router.register("jobs", endpoints.Jobs, "job")
router.register("jobs", own_work.OwnWork, "own-work")
router.register("job-templates", templates.JobTemplates, "job-template")
router.register("sweeps", sweeps.Sweeps, "sweep")
router.register("jobs", checkpoints.AttemptCallbacks, "report")
router.register("jobs", gpu_use.Exemptions, "exemption")
router.register("gpu-use", gpu_use.GpuUses, "gpu-use")
router.register("gpu-faults", gpu_use.GpuFaults, "gpu-fault")
router.register("tenants", team.Team, "team")
router.register("jobs", team.Reordering, "reordering")
router.register("quota-requests", team.RequestProgress, "request-following")
router.register("tenants", lifecycle.TenantRemoval, "tenant-removal")
router.register("removed-tenants", lifecycle.RemovedTenants, "removed-tenant")

urlpatterns = [*router.urls, *usage.urlpatterns]
