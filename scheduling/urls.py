"""The routes of the pages in `scheduling.views`. The API's are in `scheduling.api.urls`."""

from django.urls import path, register_converter
from django.urls.converters import SlugConverter, StringConverter

from scheduling.views import home
from scheduling.views.fleet import cluster, cordons, editors, fleet_map, gpu_use, layouts, maintenance, pools
from scheduling.views.jobs import job_pages, job_templates, submit, sweeps
from scheduling.views.quotas import changes, grants, requests
from scheduling.views.reports import fairness, usage
from scheduling.views.tenants import lifecycle, members, team_queue, tenant_pages
from scheduling.views.tenants.people import person_detail


class ClusterName(SlugConverter):
    """Matches a cluster's name, but not "new", so that `admin/clusters/new/` reaches the form."""

    def to_python(self, value: str) -> str:
        if value == "new":
            raise ValueError(value)
        return value


class NodeName(StringConverter):
    regex = r"[-\w.]+"


register_converter(ClusterName, "cluster")
register_converter(NodeName, "node")

urlpatterns = [
    path("admin/clusters/new/", editors.edit_cluster, name="cluster-new"),
    path("admin/clusters/<slug:name>/edit/", editors.edit_cluster, name="cluster-edit"),
    path("admin/clusters/<slug:name>/remove/", editors.remove, {"noun": "cluster"}, name="cluster-remove"),
    path("admin/pools/new/", editors.edit_pool, name="pool-new"),
    path("admin/pools/<slug:name>/edit/", editors.edit_pool, name="pool-edit"),
    path("admin/pools/<slug:name>/remove/", editors.remove, {"noun": "pool"}, name="pool-remove"),
    path("admin/tiers/new/", editors.edit_tier, name="tier-new"),
    path("admin/tiers/<slug:name>/edit/", editors.edit_tier, name="tier-edit"),
    path("admin/tiers/<slug:name>/remove/", editors.remove, {"noun": "tier"}, name="tier-remove"),
    path("", home.home, name="home"),
    path("jobs/", job_pages.job_list, name="jobs"),
    path("jobs/needs-you/", home.needs_you, name="needs-you"),
    path("jobs/dismiss/", home.dismiss, name="failures-dismiss"),
    path("jobs/new/", submit.new_job, name="job-new"),
    path("jobs/check/", submit.check_job, name="job-check"),
    path("jobs/<int:pk>/", job_pages.job_detail, name="job"),
    path("jobs/<int:pk>/cancel/", job_pages.cancel, name="job-cancel"),
    path("jobs/<int:pk>/exemption/", gpu_use.exempt, name="job-exempt"),
    path("jobs/<int:pk>/exemption/end/", gpu_use.unexempt, name="job-unexempt"),
    path("jobs/<int:pk>/logs/", job_pages.logs, name="job-logs"),
    path("jobs/<int:pk>/spread/", job_pages.spread, name="job-spread"),
    path("jobs/<int:pk>/extend/", job_pages.extend, name="job-extend"),
    path("jobs/templates/", job_templates.template_list, name="job-templates"),
    path("jobs/templates/save/", job_templates.save, name="job-template-save"),
    path("jobs/templates/<int:pk>/delete/", job_templates.delete, name="job-template-delete"),
    path("sweeps/", sweeps.sweep_list, name="sweeps"),
    path("sweeps/new/", sweeps.new_sweep, name="sweep-new"),
    path("sweeps/check/", sweeps.check_sweep, name="sweep-check"),
    path("sweeps/<int:pk>/", sweeps.sweep_detail, name="sweep"),
    path("sweeps/<int:pk>/cancel/", sweeps.cancel, name="sweep-cancel"),
    path("sweeps/<int:pk>/rerun/", sweeps.rerun, name="sweep-rerun"),
    path("sweeps/<int:pk>/cap/", sweeps.change_cap, name="sweep-cap"),
    path("teams/", tenant_pages.team_tree, name="teams"),
    path("teams/<slug:name>/", tenant_pages.tenant_detail, name="tenant"),
    path("teams/<slug:name>/queue/", team_queue.queue, name="team-queue"),
    path("teams/<slug:name>/grants/", grants.grants, name="team-grants"),
    path("teams/<slug:name>/people/", members.people, name="team-people"),
    path("teams/<slug:name>/people/cap/", members.set_cap, name="cap-set"),
    path("teams/<slug:name>/people/<int:pk>/leave/", members.leaver, name="member-leave"),
    path("jobs/<int:pk>/reorder/", team_queue.reorder, name="job-reorder"),
    path("requests/<int:pk>/renew/", grants.renew, name="request-renew"),
    path("teams/<slug:name>/remove/", tenant_pages.remove, name="tenant-remove"),
    path("requests/", requests.inbox, name="requests"),
    path("requests/<int:pk>/", requests.request_detail, name="request"),
    path("requests/<int:pk>/withdraw/", requests.withdraw, name="request-withdraw"),
    path("requests/<int:pk>/what-if/", requests.what_if, name="request-what-if"),
    path("teams/<slug:name>/edit/preview/", changes.preview_tenant_edit, name="tenant-edit-preview"),
    path("teams/<slug:name>/quotas/<slug:pool_name>/preview/", changes.preview_edit, name="quota-preview"),
    path("teams/<slug:name>/edit/", changes.edit_tenant, name="tenant-edit"),
    path("teams/<slug:name>/quotas/<slug:pool_name>/", changes.edit_quota, name="quota-edit"),
    path(
        "teams/<slug:name>/quotas/<slug:pool_name>/remove/",
        changes.remove,
        name="quota-remove",
    ),
    path("admin/quota-moves/new/", changes.move, name="quota-move"),
    path("admin/quota-moves/preview/", changes.preview_move, name="quota-move-preview"),
    path("audit/<int:pk>/revert/", changes.revert_entry, name="audit-revert"),
    *usage.urlpatterns,
    path("teams/<slug:name>/isolation/", tenant_pages.isolation, name="isolation"),
    path("teams/<slug:name>/restore/", lifecycle.restore, name="tenant-restore"),
    path("admin/tenants/removed/", lifecycle.removed, name="removed-tenants"),
    path("admin/tenants/new/", lifecycle.new_tenant, name="tenant-new"),
    path("admin/attention/<str:key>/", home.attention_group, name="attention-group"),
    path("admin/fairness/", fairness.report, name="fairness"),
    path("admin/fairness/stops/", fairness.stops, name="fairness-stops"),
    path("admin/map/", fleet_map.page, name="map"),
    path("admin/map/<slug:cluster>/", fleet_map.page, name="map-cluster"),
    path("admin/map/<slug:cluster>/nodes/<node:name>/", fleet_map.node_page, name="node"),
    path("admin/cordons/", cordons.cordon_list, name="cordons"),
    path("admin/cordons/<int:pk>/lift/", cordons.lift, name="cordon-lift"),
    path("admin/map/<slug:cluster>/cordon/", cordons.cordon, name="cordon"),
    path("admin/map/<slug:cluster>/uncordon/", cordons.uncordon, name="uncordon"),
    path("admin/fleet/", pools.fleet, name="fleet"),
    path("admin/clusters/<cluster:name>/", cluster.page, name="cluster"),
    path("admin/clusters/<slug:name>/check/", cluster.check, name="cluster-check"),
    path("admin/clusters/<slug:name>/import/", cluster.import_found, name="cluster-import"),
    path("admin/clusters/<slug:name>/mode/", cluster.change_mode, name="cluster-mode"),
    path("admin/layouts/", layouts.overview, name="layouts"),
    path("admin/layouts/nodes/<int:pk>/", layouts.editor, name="layout-editor"),
    path("admin/layouts/nodes/<int:pk>/reopen/", layouts.reopen, name="layout-reopen"),
    path("admin/layouts/changes/<int:pk>/", layouts.change_detail, name="layout-change"),
    path("admin/layouts/changes/<int:pk>/retry/", layouts.retry, name="layout-retry"),
    path("admin/layouts/changes/<int:pk>/cancel/", layouts.cancel, name="layout-cancel"),
    path("admin/people/<int:pk>/", person_detail, name="person"),
    path("admin/gpu-use/", gpu_use.overview, name="gpu-use"),
    path("admin/gpu-faults/<int:pk>/clear/", gpu_use.clear, name="gpu-fault-clear"),
    path("maintenance/", maintenance.windows, name="maintenance"),
    path("admin/maintenance/new/", maintenance.plan, name="maintenance-new"),
    path("admin/maintenance/<int:pk>/end/", maintenance.end, name="maintenance-end"),
]
