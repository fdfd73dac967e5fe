from django.urls import path

from scheduling.views import fleet, home, jobs, maintenance, requests, submit, teams, usage

urlpatterns = [
    path("", home.home, name="home"),
    path("jobs/", jobs.job_list, name="jobs"),
    path("jobs/new/", submit.new_job, name="job-new"),
    path("jobs/check/", submit.check_job, name="job-check"),
    path("jobs/<int:pk>/", jobs.job_detail, name="job"),
    path("jobs/<int:pk>/cancel/", jobs.cancel, name="job-cancel"),
    path("teams/", teams.team_tree, name="teams"),
    path("teams/<slug:name>/", teams.tenant_detail, name="tenant"),
    path("requests/", requests.inbox, name="requests"),
    path("requests/<int:pk>/", requests.request_detail, name="request"),
    path("requests/<int:pk>/withdraw/", requests.withdraw, name="request-withdraw"),
    path("usage/", usage.usage, name="usage"),
    path("waits/", usage.waits, name="waits"),
    path("admin/fleet/", fleet.fleet, name="fleet"),
    path("admin/maintenance/new/", maintenance.plan, name="maintenance-new"),
    path("admin/maintenance/<int:pk>/end/", maintenance.end, name="maintenance-end"),
]
