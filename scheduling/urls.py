from django.urls import path, register_converter
from django.urls.converters import SlugConverter

from scheduling.views import cluster, fleet, gpu_use, home, jobs, layouts, maintenance, requests, submit, teams, usage


class ClusterName(SlugConverter):
    """Lets `admin/clusters/new/` through to the form."""

    def to_python(self, value: str) -> str:
        if value == "new":
            raise ValueError(value)
        return value


register_converter(ClusterName, "cluster")

urlpatterns = [
    path("", home.home, name="home"),
    path("jobs/", jobs.job_list, name="jobs"),
    path("jobs/new/", submit.new_job, name="job-new"),
    path("jobs/check/", submit.check_job, name="job-check"),
    path("jobs/<int:pk>/", jobs.job_detail, name="job"),
    path("jobs/<int:pk>/cancel/", jobs.cancel, name="job-cancel"),
    path("jobs/<int:pk>/exemption/", gpu_use.exempt, name="job-exempt"),
    path("jobs/<int:pk>/exemption/end/", gpu_use.unexempt, name="job-unexempt"),
    path("teams/", teams.team_tree, name="teams"),
    path("teams/<slug:name>/", teams.tenant_detail, name="tenant"),
    path("teams/<slug:name>/remove/", teams.remove, name="tenant-remove"),
    path("requests/", requests.inbox, name="requests"),
    path("requests/<int:pk>/", requests.request_detail, name="request"),
    path("requests/<int:pk>/withdraw/", requests.withdraw, name="request-withdraw"),
    path("usage/", usage.usage, name="usage"),
    path("waits/", usage.waits, name="waits"),
    path("admin/fleet/", fleet.fleet, name="fleet"),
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
    path("admin/gpu-use/", gpu_use.overview, name="gpu-use"),
    path("admin/gpu-faults/<int:pk>/clear/", gpu_use.clear, name="gpu-fault-clear"),
    path("admin/maintenance/new/", maintenance.plan, name="maintenance-new"),
    path("admin/maintenance/<int:pk>/end/", maintenance.end, name="maintenance-end"),
]
