"""The middleware that turns refusals into error pages."""

from collections.abc import Callable

from django.conf import settings
from django.http import Http404, HttpRequest, HttpResponse
from django.utils.cache import add_never_cache_headers

from portal.web.errors import error_response, not_found
from tenants.errors import NotFound, Refusal


class PageMiddleware:
    """Turns a refusal that no form has caught into its error page, and keeps pages out of caches.

    One URL answers with a page or a part of it, and some pages show a secret, so none may be stored.
    """

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        response = _refuse_malformed(request) or self.get_response(request)
        if response.get("Content-Type", "").startswith("text/html"):
            add_never_cache_headers(response)
        return response

    def process_exception(self, request: HttpRequest, exception: Exception) -> HttpResponse | None:
        if isinstance(exception, NotFound):
            return not_found(request, Http404())
        if isinstance(exception, Refusal):
            return error_response(request, exception.status, exception.code, exception.detail)
        return None


def _refuse_malformed(request: HttpRequest) -> HttpResponse | None:
    """Returns an error page for a request that is too large or holds a NUL, which PostgreSQL cannot be asked about.

    The API makes these checks itself, and names the field.
    """
    if request.path.startswith("/api/"):
        return None
    length = request.headers.get("Content-Length", "")
    # Django does not count a file in a form, and would spool any size to the disk.
    if length.isdecimal() and int(length) > settings.DATA_UPLOAD_MAX_MEMORY_SIZE:
        return error_response(request, 400, "too_large", "The form is larger than the limit of 1 MiB.")
    if "\0" in request.path:
        raise Http404
    if any("\0" in value for _, values in request.GET.lists() for value in values):
        return error_response(request, 400, "invalid", "An address cannot hold a NUL.")
    return None
