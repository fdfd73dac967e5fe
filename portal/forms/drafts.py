"""Saves a form whose session has ended as a draft, and shows it again once its sender has signed in.

Only a form with a key that this portal signed is saved, and only a few for each person, so strangers can store nothing.
"""

import json
from collections.abc import Callable
from datetime import timedelta
from urllib.parse import urlencode, urlsplit

from django.contrib import messages
from django.contrib.auth.views import redirect_to_login
from django.db import transaction
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, QueryDict
from django.utils import timezone
from django_htmx.http import trigger_client_event

from tenants.forms.base import GO_BACK
from tenants.forms.keys import TOKEN_FIELDS, FormKey
from tenants.models import FormDraft, User
from tenants.views.pages import is_htmx, referring_page

DRAFT = "draft"  # the query parameter that names one, by the nonce of its form's key
KEEP = "keep_draft"  # the button of an error page that leads back to the form
DRAFT_TTL = timedelta(days=1)
MAX_DRAFTS = 10  # of each person
ENDED = "Your session has ended, so nothing was done."
OTHER_PERSON = "That form was opened under another account, so nothing was done."
RESTORED = "This form has not been sent. It is as you typed it: check it, and send it again."
NOT_DONE = "Nothing was done. Please try again."


def get_posted_values(request: HttpRequest) -> list[tuple[str, str]]:
    """Returns the posted names and values, without the hidden tokens and any password."""
    left_out = (*TOKEN_FIELDS, KEEP, GO_BACK)
    lists = ((name, values) for name, values in request.POST.lists() if not (name in left_out or "password" in name))
    return [(name, value) for name, values in lists for value in values]


def save_draft(request: HttpRequest, key: FormKey) -> HttpResponse:
    """Saves a form that will not be acted on, and redirects to it, by way of signing in if that is needed."""
    if is_htmx(request):  # the form is still on its page, which says what has happened
        return trigger_client_event(HttpResponse(ENDED, content_type="text/plain", status=403), "sessionEnded")
    values, back = get_posted_values(request), referring_page(request)
    is_kept = bool(values) and User.objects.filter(pk=key.user_id, is_active=True).exists()
    if is_kept:
        _save(key, values, "/" if urlsplit(back).path == request.path else back)
        query = request.GET.copy()
        query[DRAFT] = key.nonce
        back = f"{request.path}?{query.urlencode()}"
    if request.user.pk == key.user_id:
        if not is_kept:
            messages.warning(request, NOT_DONE)
        return HttpResponseRedirect(back)
    why = OTHER_PERSON if request.user.is_authenticated else ENDED
    messages.warning(request, f"{why} Sign in as before to get back what you typed." if is_kept else why)
    return redirect_to_login(back)


@transaction.atomic
def _save(key: FormKey, values: list[tuple[str, str]], back: str) -> None:
    sealed = key.cipher().encrypt(json.dumps({"values": values, "back": back}, ensure_ascii=False).encode())
    row = {"user_id": key.user_id, "values": sealed, "saved_at": timezone.now()}
    FormDraft.objects.update_or_create(digest=key.digest(), defaults=row)
    own = FormDraft.objects.filter(user=key.user_id)
    own.filter(pk__in=list(own.order_by("-saved_at", "-pk").values_list("pk", flat=True)[MAX_DRAFTS:])).delete()


def restore_draft(request: HttpRequest, get_response: Callable[[HttpRequest], HttpResponse]) -> HttpResponse:
    """Returns the page for a GET that names a draft. Its form is bound to the draft, and counts as not valid."""
    assert request.user.pk
    key = FormKey(request.user.pk, request.GET[DRAFT], 0)
    request.GET = query = request.GET.copy()  # type: ignore[assignment]
    del query[DRAFT]
    request.META["QUERY_STRING"] = query.urlencode()
    drafts = FormDraft.objects.filter(digest=key.digest(), user=key.user_id, saved_at__gt=timezone.now() - DRAFT_TTL)
    row = None if is_htmx(request) else drafts.first()
    if row is None:
        response = get_response(request)
        return HttpResponseRedirect("/") if response.status_code == 405 else response
    draft = json.loads(key.cipher().decrypt(bytes(row.values)))
    request.POST = QueryDict(urlencode([*map(tuple, draft["values"]), (GO_BACK, "yes")]))
    messages.warning(request, RESTORED)
    with transaction.atomic():  # no view acts on a GET, and this makes sure
        response = get_response(request)
        transaction.set_rollback(True)
    if response.status_code != 405:
        return response
    # The form was a lone button, whose address has no page of its own.
    list(messages.get_messages(request))
    messages.warning(request, NOT_DONE)
    return HttpResponseRedirect(draft["back"])


def discard_drafts(request: HttpRequest, key: FormKey) -> None:
    """Deletes the drafts of a form that has been acted on: its own, and the one from which its page was restored."""
    shown = QueryDict(urlsplit(referring_page(request)).query)
    nonces = {key.nonce, *request.GET.getlist(DRAFT), *shown.getlist(DRAFT)}
    digests = [key._replace(nonce=nonce).digest() for nonce in nonces]
    FormDraft.objects.filter(user=key.user_id, digest__in=digests).delete()


def prune_drafts() -> None:
    FormDraft.objects.filter(saved_at__lt=timezone.now() - DRAFT_TTL).delete()
