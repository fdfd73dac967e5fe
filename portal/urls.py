"""The root URLconf and the error handlers."""

from django.urls import include, path

from portal.monitoring import health

urlpatterns = [
    path("api/v1/", include("portal.api_urls", namespace="api")),  # first, since routes are tried in turn
    path("", include("scheduling.urls")),
    path("", include("tenants.urls")),
    path("", include("portal.notifications.web.urls")),
    path("", include(health.urlpatterns)),
]

handler400 = "portal.web.errors.bad_request"
handler403 = "portal.web.errors.forbidden"
handler404 = "portal.web.errors.not_found"
handler500 = "portal.web.errors.server_error"
