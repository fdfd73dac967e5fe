"""Chooses the time zone of a browser's pages: the one chosen there, else the one that it reports, else UTC."""

from collections.abc import Callable
from zoneinfo import ZoneInfo

from django import forms
from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils import timezone
from django.utils.http import url_has_allowed_host_and_scheme

from tenants.formats.time_zones import get_zone, zone_names
from tenants.forms.base import PostedForm
from tenants.views.pages import form_data, render_form, takes_form

CHOSEN, DETECTED = "time_zone", "browser_time_zone"  # cookies; time-zone.js sets the second
YEAR_S = 365 * 86_400


def browser_zone(request: HttpRequest) -> ZoneInfo | None:
    """Returns the zone that the cookies name. The API has none, so that its answers never depend on a cookie."""
    cookies = {} if request.path_info.startswith("/api/") else request.COOKIES
    return get_zone(cookies.get(CHOSEN, "")) or get_zone(cookies.get(DETECTED, ""))


class TimeZoneMiddleware:
    """Shows and reads each page's times in the browser's zone."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        with timezone.override(browser_zone(request)):
            return self.get_response(request)


class TimeZoneForm(PostedForm):
    time_zone = forms.ChoiceField(required=False)

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(form_data(request), initial={"time_zone": request.COOKIES.get(CHOSEN, "")})
        detected = get_zone(request.COOKIES.get(DETECTED, "")) or "UTC"
        field = self.fields["time_zone"]
        assert isinstance(field, forms.ChoiceField)
        field.choices = [("", f"Follow this browser ({detected})"), *((name, name) for name in sorted(zone_names()))]


@takes_form
def choose(request: HttpRequest) -> HttpResponse:
    back = request.GET.get("next", "")
    if not (back.startswith("/") and url_has_allowed_host_and_scheme(back, allowed_hosts=None)):
        back = reverse("account")
    form = TimeZoneForm(request)
    if not form.is_valid():
        intro = "Every page shows times in this zone, and reads in it those that you type. Your email follows it too."
        return render_form(request, form, title="Time zone", submit="Use this zone", back=back, intro=intro)
    response = redirect(back)
    if name := form.cleaned_data["time_zone"]:
        response.set_cookie(CHOSEN, name, YEAR_S, secure=settings.SESSION_COOKIE_SECURE, httponly=True, samesite="Lax")
    else:
        response.delete_cookie(CHOSEN)
    messages.success(request, f"Times are now in {name or 'the zone of this browser'}.")
    return response
