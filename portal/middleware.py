from collections.abc import Callable

from django.http import Http404, HttpRequest, HttpResponse
from django.utils.cache import add_never_cache_headers

from portal.errors import error_response, not_found
from tenants.errors import NotFound, Refusal


class PageMiddleware:
    """Turns a refusal that no form has caught into its error page, and keeps pages out of caches.

    One URL answers with a page or a part of it, and some pages show a secret, so none may be stored.
    """

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        response = self.get_response(request)
        if response.get("Content-Type", "").startswith("text/html"):
            add_never_cache_headers(response)
        return response

    def process_exception(self, request: HttpRequest, exception: Exception) -> HttpResponse | None:
        if isinstance(exception, NotFound):
            return not_found(request, Http404())
        if isinstance(exception, Refusal):
            return error_response(request, exception.status, exception.code, exception.detail)
        return None
