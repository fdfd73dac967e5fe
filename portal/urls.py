from django.urls import include, path

from portal import health

urlpatterns = [
    path("", include("scheduling.urls")),
    path("", include("tenants.urls")),
    path("", include("portal.notifications.urls")),
    path("", include(health.urlpatterns)),
    path("api/v1/", include("portal.api_urls", namespace="api")),
]

handler400 = "portal.errors.bad_request"
handler403 = "portal.errors.forbidden"
handler404 = "portal.errors.not_found"
handler500 = "portal.errors.server_error"
