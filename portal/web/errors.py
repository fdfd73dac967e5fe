"""The error handlers, which return a page or, under /api/, a problem document."""

import sys
from typing import Any

from django.db import Error as DatabaseError
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import render
from django.template.loader import render_to_string
from django.urls import reverse

from portal.forms.drafts import get_posted_values
from portal.forms.middleware import StaleCsrfToken, get_form_key
from portal.storage.errors import is_database_unavailable, is_disk_full
from tenants.api.errors import problem_response
from tenants.forms.keys import TOKEN_FIELDS

RETRY_AFTER_S = 2
TITLES = {
    400: "This request cannot be read",
    403: "You cannot do this",
    404: "Not found",
    409: "This cannot be done now",
    500: "Something went wrong",
    503: "The portal's database is not answering",
    507: "The portal's disk is full",
}


def error_response(request: HttpRequest, status: int, code: str, detail: str) -> HttpResponse:
    if request.path.startswith("/api/"):
        return problem_response(status, code, detail)
    context: dict[str, Any] = {"status": status, "title": TITLES.get(status, TITLES[409]), "detail": detail}
    if get_form_key(request) and status != 404:
        context |= _unsent_form(request, status)
    try:
        return render(request, "error.html", context, status=status)
    except DatabaseError:
        return HttpResponse(render_to_string("error.html", context), status=status)


def _unsent_form(request: HttpRequest, status: int) -> dict[str, Any]:
    """Returns the context that lets an error page send the form again.

    It needs no database, and keeps the form's key.
    """
    values, tokens = get_posted_values(request), [(name, request.POST.get(name, "")) for name in TOKEN_FIELDS]
    may_pass = status in (409, 429) or status >= 500
    return {"unsent": tokens + values, "may_resend": may_pass, "has_typing": bool(values)}


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    detail = "It is malformed, larger than the limit of 1 MiB, or for a host that is not in FAIRWAY_ALLOWED_HOSTS."
    return error_response(request, 400, "bad_request", detail)


def forbidden(request: HttpRequest, exception: Exception) -> HttpResponse:
    return error_response(request, 403, "forbidden", "Your roles do not allow it.")


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    if get_form_key(request):
        return StaleCsrfToken()
    if request.path == reverse("login") and request.user.is_authenticated:  # in another tab
        return HttpResponseRedirect(request.get_full_path())
    detail = "The form has expired, or came from another site. Go back, reload the page and send it again."
    return error_response(request, 403, "csrf_failed", detail)


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    return error_response(request, 404, "not_found", "There is nothing here, or it belongs to a team you are not in.")


def server_error(request: HttpRequest) -> HttpResponse:
    if is_disk_full(sys.exception()):  # here, since middleware meets it as well as views
        detail = "The database's disk is full, or takes no writes, so this was not saved. Nothing earlier is lost."
        return error_response(request, 507, "disk_full", f"{detail} Try again when an admin has made room.")
    if is_database_unavailable(sys.exception()):
        detail = "The database is not answering. Running jobs are unaffected. Try again shortly."
        response = error_response(request, 503, "database_unavailable", detail)
        response["Retry-After"] = str(RETRY_AFTER_S)
        return response
    return error_response(
        request, 500, "server_error", "The fault is in the portal's log. Running jobs are unaffected."
    )
