from rest_framework.routers import SimpleRouter

from scheduling.api import jobs, maintenance, reports, standings, tenants, usage

router = SimpleRouter(use_regex_path=False)
router.register("quotas", standings.Standings, "standing")
router.register("maintenance", maintenance.MaintenanceWindows, "maintenance")
router.register("jobs", jobs.Jobs, "job")
router.register("jobs", reports.Reports, "report")
router.register("tenants", tenants.TenantRemoval, "tenant-removal")

urlpatterns = [*router.urls, *usage.urlpatterns]
