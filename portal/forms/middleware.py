"""The middleware that applies idempotency and drafts to every posted form."""

from collections.abc import Callable

from django.http import HttpRequest, HttpResponse

from portal.forms.drafts import DRAFT, KEEP, restore_draft, save_draft
from portal.forms.idempotency import AlreadyActed, FormSubmission
from tenants.forms.keys import KEY_FIELD, FormKey


class StaleCsrfToken(HttpResponse):
    """Tells the middleware that a form with a key was opened before its sender last signed in."""

    status_code = 403


def get_form_key(request: HttpRequest) -> FormKey | None:
    """Returns the key of the posted form, if the middleware has read one."""
    return vars(request).get("_form_key")


class FormMiddleware:
    """Acts once on each POST that carries a form's key, or keeps it as a draft if its sender is not signed in.

    A POST without a key is left to the view, every time.
    """

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        if request.path_info.startswith("/api/"):
            return self.get_response(request)
        if request.method == "GET" and DRAFT in request.GET and request.user.is_authenticated:
            return restore_draft(request, self.get_response)
        key = FormKey.read(request.POST.get(KEY_FIELD, "")) if request.method == "POST" else None
        if key is None:
            return self.get_response(request)
        vars(request)["_form_key"] = key
        submission = FormSubmission(request, key)
        if key.user_id != request.user.pk:
            return submission.respond_in_another_session() or save_draft(request, key)
        if key.is_expired or KEEP in request.POST:  # an expired key's receipt may have been pruned
            return save_draft(request, key)
        response = submission.answer(self.get_response)
        return save_draft(request, key) if isinstance(response, StaleCsrfToken) else response

    def process_exception(self, request: HttpRequest, exception: Exception) -> HttpResponse | None:
        """Keeps a duplicate submission out of the error log. `FormSubmission.answer` replaces this response."""
        return HttpResponse(status=409) if isinstance(exception, AlreadyActed) else None
