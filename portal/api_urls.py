"""The routes under /api/v1/, with the OpenAPI schema and its viewer."""

from typing import Any, ClassVar

from csp.decorators import csp_update
from django.contrib.auth.decorators import login_not_required
from django.urls import URLPattern, URLResolver, include, path, re_path
from django.views.decorators.csrf import csrf_exempt
from django.views.generic import TemplateView
from drf_spectacular import renderers
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.views import SpectacularAPIView

from tenants.api.errors import no_such_route


class CachedSchemaGenerator(SchemaGenerator):
    """Generates the OpenAPI schema once per process. It is slow to build, and anyone may ask for it."""

    cached: ClassVar[dict[str, Any]] = {}

    def get_schema(self, request: Any = None, public: bool = False) -> Any:
        if not self.cached:
            self.api_version = None  # otherwise the first caller's `?version=` would be everyone's
            self.cached.update(super().get_schema(request, public))  # type: ignore[no-untyped-call]
        return self.cached


schema = SpectacularAPIView.as_view(
    generator_class=CachedSchemaGenerator,
    renderer_classes=[renderers.OpenApiJsonRenderer2, renderers.OpenApiJsonRenderer, renderers.OpenApiYamlRenderer],
)
# Swagger UI's stylesheet carries its icons as data: URLs. It needs no other exception.
docs = csp_update({"img-src": ["'self'", "data:"]})(TemplateView.as_view(template_name="api/docs.html"))

app_name = "api"
urlpatterns: list[URLPattern | URLResolver] = [
    path("schema/", schema, name="schema"),
    path("docs/", login_not_required(docs), name="docs"),
    path("", include("tenants.api.urls")),
    path("", include("scheduling.api.urls")),
    path("", include("portal.notifications.web.api_urls")),
    re_path(r"", csrf_exempt(login_not_required(no_such_route)), name="no-such-route"),
]
