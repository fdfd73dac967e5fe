"""Turns every error of the API into an RFC 9457 problem document."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from django.core.exceptions import TooManyFieldsSent
from django.http import Http404, HttpRequest, JsonResponse
from django.urls import resolve
from rest_framework import exceptions

from tenants.errors import Invalid, NotFound, Refusal, TooManyRequests
from tenants.specs.base import flatten_errors

PROBLEM_JSON = "application/problem+json"


def problem_response(
    status: int, code: str, detail: str, *, field: str | None = None, errors: Sequence[Mapping[str, Any]] = ()
) -> JsonResponse:
    """Returns a problem document. `field` is the first input at fault, and `errors` lists each of them."""
    document = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "code": code,
        "detail": detail,
        "field": field,
        "errors": list(errors),
    }
    response = JsonResponse(document, status=status, content_type=PROBLEM_JSON)
    if status == HTTPStatus.UNAUTHORIZED:
        response["WWW-Authenticate"] = "Bearer"
    return response


def handle_exception(error: Exception, context: Mapping[str, Any]) -> JsonResponse | None:
    """Returns the problem document for an expected exception. Any other goes on to Django, which logs it."""
    match error:
        case TooManyRequests():
            response = _refused(error)
            response["Retry-After"] = str(error.retry_after_s)
            return response
        case Refusal():
            return _refused(error)
        case Http404():
            return _refused(NotFound())
        case TooManyFieldsSent():
            return problem_response(400, "invalid", "The query has too many parameters.")
        case exceptions.ValidationError():
            return _refused(Invalid(dict(flatten_errors(error.detail))))
        case exceptions.UnsupportedMediaType():
            return problem_response(415, error.default_code, "Send JSON, with Content-Type: application/json.")
        case exceptions.APIException():
            return problem_response(error.status_code, error.default_code, str(error.detail))
    return None


def no_such_route(request: HttpRequest) -> JsonResponse:
    """Answers 404 in place of Django's redirect to a trailing slash, which would turn a POST into a GET."""
    meant = request.path_info + "/"
    found = resolve(meant).url_name != resolve(request.path_info).url_name
    return problem_response(404, "not_found", "There is no such route." + (f" Did you mean {meant}?" if found else ""))


def _refused(refusal: Refusal) -> JsonResponse:
    errors = [
        {"field": name, "detail": text} | ({"line": refusal.lines[name]} if name in refusal.lines else {})
        for name, text in refusal.problems.items()
        if name
    ]
    return problem_response(refusal.status, refusal.code, refusal.detail, field=refusal.field, errors=errors)
