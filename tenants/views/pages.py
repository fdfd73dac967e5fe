"""The helpers that all pages share: access checks, form data, pagination and rendering for htmx."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

from django import forms
from django.core.paginator import Page, Paginator
from django.db import models
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, render
from django.template import RequestContext
from django.template.loader import get_template
from django.views.decorators.http import require_http_methods

from tenants.access import actor_of
from tenants.actor import Actor, Role
from tenants.models import Tenant
from tenants.views.paging import LongPaginator

Row = TypeVar("Row", bound=models.Model)
PAGE_SIZE = 50

takes_form = require_http_methods(["GET", "HEAD", "POST"])


def form_data(request: HttpRequest) -> QueryDict | None:
    """Returns the data to bind a form to. A GET has some only when it restores a draft, which is never valid."""
    return request.POST if request.method == "POST" or request.POST else None


def prefilled(request: HttpRequest, *names: str) -> dict[str, Any]:
    """Returns the initial values that the URL's query gives for these form fields."""
    return {name: request.GET[name] for name in names if name in request.GET}


def referring_page(request: HttpRequest) -> str:
    """Returns the path of the portal's page from which the request came, or of the home page."""
    referrer = request.headers.get("Referer", "")
    origin = re.match(rf"https?://{re.escape(request.get_host())}(?=/[^/\\])", referrer)
    return referrer[origin.end() :] if origin else "/"


def get_admin_actor(request: HttpRequest) -> Actor:
    """Returns the request's actor, or raises Forbidden if they are not an admin."""
    actor = actor_of(request)
    actor.require_admin()
    return actor


def get_tenant_or_404(request: HttpRequest, name: str, role: Role = Role.VIEWER) -> Tenant:
    """Returns the tenant with this name, if the request's actor has at least this role in it."""
    actor = actor_of(request)
    tenant = get_object_or_404(Tenant.objects.visible_to(actor), name=name)
    actor.require(role, tenant.pk)
    return tenant


def paginate(request: HttpRequest, rows: models.QuerySet[Row]) -> Page[Row]:
    return Paginator(rows, PAGE_SIZE).get_page(request.GET.get("page"))


def paginate_long(request: HttpRequest, rows: models.QuerySet[Row]) -> Page[Row]:
    """Returns the requested page of a list that may have millions of rows, without counting them all."""
    return LongPaginator(rows, PAGE_SIZE).get_page(request.GET.get("page"))


def is_htmx(request: HttpRequest) -> bool:
    return bool(getattr(request, "htmx", False))


def wants_live_part(request: HttpRequest) -> bool:
    """Whether the request wants only the page's *live part*, the partial that htmx refreshes every few seconds.

    A filter replaces all of `#content` instead, so that the links around the live part follow it.
    """
    return is_htmx(request) and request.headers.get("HX-Target") != "content"


def render_live(request: HttpRequest, template: str, context: Mapping[str, Any]) -> HttpResponse:
    """Renders the whole page or, for an htmx refresh, only its partial named `live`."""
    return render(request, f"{template}#live" if wants_live_part(request) else template, context)


def render_large(request: HttpRequest, template: str, context: dict[str, Any]) -> HttpResponse:
    """Renders as `render_live` does, and then empties the context, which Django would keep in memory."""
    page: Any = get_template(f"{template}#live" if wants_live_part(request) else template)
    try:
        return HttpResponse(page.template.render(RequestContext(request, context)))
    finally:
        context.clear()


def render_form(
    request: HttpRequest, form: forms.BaseForm, *, title: str, submit: str, back: str, intro: str = ""
) -> HttpResponse:
    return render(request, "form.html", {"form": form, "title": title, "submit": submit, "back": back, "intro": intro})
