"""Asks for confirmation before a page stops work, takes access away or replaces something.

A view calls `confirm` or `confirming`. Until the person has agreed, the response is a page that lists the effects and
holds all that was posted, so that agreeing sends the same form again, and going back shows it as it was typed.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from tenants.forms.base import GO_BACK
from tenants.forms.keys import TOKEN_FIELDS

CONFIRMED = "confirmed"
NOT_CARRIED = (*TOKEN_FIELDS, GO_BACK, CONFIRMED)  # the page writes these itself


@dataclass(frozen=True)
class Question:
    """What a person is shown before a write. If the title or the effects differ when they agree, they are asked again.

    So figures that change by the second belong in `template`, which is shown below the effects, with `context`.
    """

    title: str
    effects: Sequence[str]
    submit: str
    back: str = ""  # where Cancel leads; if empty, the posted form is shown again
    template: str = ""
    context: Mapping[str, Any] = field(default_factory=dict)

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr((self.title, *self.effects)).encode()).hexdigest()[:16]


class Unconfirmed(Exception):
    """Raised by a view whose write has not been confirmed, for `ConfirmationMiddleware` to show the question."""

    def __init__(self, question: Question) -> None:
        super().__init__(question.title)
        self.question = question


def confirm(request: HttpRequest, question: Question | None) -> None:
    """Raises Unconfirmed unless there is no question, or the person has agreed to it.

    Check their rights before calling it.
    """
    if question and (GO_BACK in request.POST or request.POST.get(CONFIRMED) != question.digest):
        raise Unconfirmed(question)


@contextmanager
def confirming(request: HttpRequest, question: Question | None) -> Iterator[None]:
    """Runs a write, and rolls it back unless it is confirmed, so that nobody is asked about one that is refused."""
    with transaction.atomic():
        yield
        confirm(request, question)


class ConfirmationMiddleware:
    """Answers a write that has not been confirmed with its question."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        return self.get_response(request)

    def process_exception(self, request: HttpRequest, exception: Exception) -> HttpResponse | None:
        if not isinstance(exception, Unconfirmed):
            return None
        carried = ((name, values) for name, values in request.POST.lists() if name not in NOT_CARRIED)
        context = {
            "question": exception.question,
            "posted": [(name, value) for name, values in carried for value in values],
            "is_asked_again": CONFIRMED in request.POST,
        }
        return render(request, "confirm.html", {**exception.question.context, **context})
