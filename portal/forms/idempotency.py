"""Makes a form that is sent twice act once, and gives the second request the response to the first.

A receipt is inserted in the transaction of the view's first write. So a form that was refused or only previewed leaves
none, a crash leaves both or neither, and the unique index decides between requests that arrive together. The view is
not wrapped in one transaction, which would hold SQLite's write lock through every preview and password hash.
"""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from importlib import import_module
from typing import Any, TypedDict
from uuid import uuid4

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.views import redirect_to_login
from django.db import OperationalError, connection, transaction
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils import timezone

from portal.forms.drafts import discard_drafts
from tenants.forms.keys import LIFETIME, TOKEN_FIELDS, FormKey
from tenants.models import FormReceipt
from tenants.views.confirmation import CONFIRMED
from tenants.views.pages import referring_page

PAGE_TTL = timedelta(minutes=2)
WAIT_S, POLL_S = 20, 0.05
WRITES = ("INSERT", "UPDATE", "DELETE")
REPEATED = "This form was sent twice, and acted on once."
NO_ANSWER = "This form has already been acted on, so nothing was done again. Its answer cannot be shown."


class StoredResponse(TypedDict):
    """What a receipt keeps of a response, apart from its body."""

    status: int
    headers: dict[str, str]
    cookies: list[str]
    messages: list[tuple[int, str]]
    sessions: tuple[str | None, str | None]  # the keys before and after, which differ when a password was changed


class AlreadyActed(Exception):
    """Aborts the transaction of a request whose duplicate already has a receipt."""


class FormSubmission:
    """One request that posts a form with a key."""

    def __init__(self, request: HttpRequest, key: FormKey) -> None:
        self.request, self.key, self.id = request, key, uuid4()
        # A form and its confirmation count as one submission.
        values = sorted(item for item in request.POST.lists() if item[0] not in (*TOKEN_FIELDS, CONFIRMED))
        self.form, self.digest = key.digest(request.path), key.digest(request.get_full_path(), values)
        self._receipts = FormReceipt.objects.filter(digest=self.digest)
        self._session = request.COOKIES.get(settings.SESSION_COOKIE_NAME)
        self._is_recording = self._is_committed = False

    def answer(self, get_response: Callable[[HttpRequest], HttpResponse]) -> HttpResponse:
        """Runs the view, unless the same values of the same form have been acted on."""
        if self._receipts.exists():
            return self._replay_response()
        with connection.execute_wrapper(self._record_before_write):
            response = get_response(self.request)
        acted = self._receipts.values_list("request_id", flat=True).first()
        if acted == self.id:
            with suppress(OperationalError):  # a busy database must not cost the answer, which may show a secret
                self._store(response)
        elif acted:
            return self._replay_response()
        return response

    def respond_in_another_session(self) -> HttpResponse | None:
        """Responds to a duplicate whose sender is no longer signed in.

        Returns None if the form has not been acted on.
        """
        receipt = self._await_receipt()
        if receipt is None:
            return None
        if receipt.answer and receipt.created_at > timezone.now() - PAGE_TTL:
            before, after = self._decrypted(receipt.answer)["sessions"]
            if after != before == self._session:  # the form replaced the session, and the browser dropped its answer
                return self._replay_response()
        self._replace_messages([(messages.WARNING, NO_ANSWER)])
        return redirect_to_login(self._page_sent_from())

    def _record_before_write(self, execute: Callable[..., Any], sql: str, *arguments: Any) -> Any:
        """Inserts the receipt just before the view's first write. It is a database execute wrapper."""
        # Until one commits, each write checks again: a preview rolls the receipt back with its own writes.
        if not (self._is_recording or self._is_committed) and sql.lstrip().startswith(WRITES):
            self._is_recording = True
            try:
                own = {"form": self.form, "request_id": self.id}
                receipt, is_new = FormReceipt.objects.get_or_create(digest=self.digest, defaults=own)
            finally:
                self._is_recording = False
            if receipt.request_id != self.id:
                raise AlreadyActed
            if is_new:
                transaction.on_commit(lambda: setattr(self, "_is_committed", True))
        return execute(sql, *arguments)

    def _store(self, response: HttpResponse) -> None:
        """Encrypts the response into the receipt, and deletes the form's older receipts and its drafts."""
        queued: Any = messages.get_messages(self.request)
        said = [] if queued.used else [(message.level, str(message)) for message in queued]
        if said:
            queued.used = False
        answer = StoredResponse(
            status=response.status_code,
            headers=dict(response.headers),
            cookies=[cookie.OutputString() for cookie in response.cookies.values()],
            messages=said,
            sessions=(self._session, self.request.session.session_key),
        )
        cipher, has_page = self.key.cipher(), response.content and response.status_code < 500
        with transaction.atomic():
            page = cipher.encrypt(response.content) if has_page else None
            self._receipts.update(answer=cipher.encrypt(json.dumps(answer).encode()), page=page)
            # Sending the form's earlier values again is a new change, so their receipts must go.
            FormReceipt.objects.filter(form=self.form).exclude(digest=self.digest).exclude(answer=None).delete()
            discard_drafts(self.request, self.key)

    def _replay_response(self) -> HttpResponse:
        """Returns the stored response to the first request, or else a redirect that says it was acted on."""
        receipt = self._await_receipt()
        if receipt and receipt.answer:
            answer = self._decrypted(receipt.answer)
            before, after = answer["sessions"]
            if after and after != before == self._session:
                self.request.session = import_module(settings.SESSION_ENGINE).SessionStore(after)
                self.request.session.modified = True
            if "Location" in answer["headers"]:
                self._replace_messages([*answer["messages"], (messages.INFO, REPEATED)])
                response = HttpResponseRedirect(answer["headers"]["Location"], headers=answer["headers"])
                for cookie in answer["cookies"]:
                    response.cookies.load(cookie)
                return response
            if receipt.page and receipt.created_at > timezone.now() - PAGE_TTL:
                page = self.key.cipher().decrypt(bytes(receipt.page))
                return HttpResponse(page, status=answer["status"], headers=answer["headers"])
        self._replace_messages([(messages.WARNING, NO_ANSWER)])
        return HttpResponseRedirect(self._page_sent_from())

    def _page_sent_from(self) -> str:
        """Returns the referring page. The form's own address may take only a POST, so the home page replaces it."""
        page = referring_page(self.request)
        return "/" if page.partition("?")[0] == self.request.path else page

    def _await_receipt(self) -> FormReceipt | None:
        """Returns the receipt, after waiting a while for the first request's response, which never comes if its process
        died.
        """
        until, long_ago = time.monotonic() + WAIT_S, timezone.now() - timedelta(minutes=5)
        while self._receipts.filter(answer=None, created_at__gt=long_ago).exists() and time.monotonic() < until:
            time.sleep(POLL_S)
        return self._receipts.first()

    def _decrypted(self, stored: bytes | memoryview) -> StoredResponse:
        answer: StoredResponse = json.loads(self.key.cipher().decrypt(bytes(stored)))
        return answer

    def _replace_messages(self, said: list[tuple[int, str]]) -> None:
        """Replaces the queued messages, which are those of the first response or of this request's own failure."""
        list(messages.get_messages(self.request))
        for level, text in said:
            messages.add_message(self.request, level, text)


def prune_receipts() -> None:
    """Erases stored pages, which may show secrets, and deletes the receipts of forms whose keys have expired."""
    now = timezone.now()
    FormReceipt.objects.filter(created_at__lt=now - PAGE_TTL).exclude(page=None).update(page=None)
    FormReceipt.objects.filter(created_at__lt=now - LIFETIME).delete()
