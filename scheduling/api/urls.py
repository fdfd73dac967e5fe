from rest_framework.routers import SimpleRouter

from scheduling.api import (
    gpu_use,
    jobs,
    layouts,
    maintenance,
    recommendations,
    reports,
    scale_ups,
    standings,
    tenants,
    usage,
)

router = SimpleRouter(use_regex_path=False)
router.register("quotas", standings.Standings, "standing")
router.register("maintenance", maintenance.MaintenanceWindows, "maintenance")
router.register("layouts", layouts.NodeLayouts, "node-layout")
router.register("layout-changes", layouts.LayoutChanges, "api-layout-change")
router.register("layout-recommendations", recommendations.Recommendations, "layout-recommendation")
router.register("scale-ups", scale_ups.ScaleUps, "scale-up")
router.register("jobs", jobs.Jobs, "job")
router.register("jobs", reports.Reports, "report")
router.register("jobs", gpu_use.Exemptions, "exemption")
router.register("gpu-use", gpu_use.GpuUses, "gpu-use")
router.register("gpu-faults", gpu_use.GpuFaults, "gpu-fault")
router.register("tenants", tenants.TenantRemoval, "tenant-removal")

urlpatterns = [*router.urls, *usage.urlpatterns]
