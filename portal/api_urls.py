"""Everything under /api/v1/."""

from django.contrib.auth.decorators import login_not_required
from django.urls import URLPattern, URLResolver, include, path, re_path
from django.views.decorators.csrf import csrf_exempt
from drf_spectacular import renderers
from drf_spectacular.views import SpectacularAPIView

from tenants.api.errors import no_such_route

schema = SpectacularAPIView.as_view(
    renderer_classes=[renderers.OpenApiJsonRenderer2, renderers.OpenApiJsonRenderer, renderers.OpenApiYamlRenderer]
)

app_name = "api"
urlpatterns: list[URLPattern | URLResolver] = [
    path("schema/", schema, name="schema"),
    path("", include("tenants.api.urls")),
    path("", include("scheduling.api.urls")),
    path("", include("portal.notifications.api_urls")),
    re_path(r"", csrf_exempt(login_not_required(no_such_route)), name="no-such-route"),
]
