"""Finds each POST form of the portal, and reads it as a browser would send it."""

from dataclasses import dataclass, field
from html.parser import HTMLParser
from urllib.parse import urljoin, urlsplit

from django.urls import resolve

from tests.support.bad_input.injection import matrix_rows
from tests.support.pages.reading import Page

TOKENS = ("csrfmiddlewaretoken", "form_key")


@dataclass
class Form:
    page: str  # the address of the page that has it
    action: str
    fields: dict = field(default_factory=dict)  # each name with its list of values
    buttons: list = field(default_factory=list)  # the attributes of each that submits it

    @property
    def route(self):
        return route_of(self.action)

    @property
    def tokens(self):
        return {name: self.fields[name] for name in TOKENS if name in self.fields}

    def send(self, client, changes=None, **options):
        """Posts it with these values over its own, and returns the response."""
        headers = {"Referer": f"http://testserver{self.page}"}
        return client.post(self.action, self.fields | (changes or {}), headers=headers, **options)


class _Text:
    """Stands in for a response, so that `Page` reads one form alone."""

    status_code = 200

    def __init__(self, text):
        self.text = text


class _Reader(HTMLParser):
    """Parses the POST forms of a page."""

    def __init__(self, html, address):
        super().__init__()
        self.forms, self._address, self._lines, self._open = [], address, html.split("\n"), None
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        if tag == "form" and attrs.get("method") == "post":
            self._open = Form(self._address, urljoin(self._address, attrs.get("action") or "")), self.getpos()
        elif tag == "button" and self._open and attrs.get("type", "submit") == "submit":
            self._open[0].buttons.append(attrs)

    def handle_endtag(self, tag):
        if tag == "form" and self._open:
            (form, (first, start)), (last, end), self._open = self._open, self.getpos(), None
            lines = [*self._lines[first - 1 : last - 1], self._lines[last - 1][:end]]
            form.fields = dict(Page(_Text("\n".join(lines)[start:])).fields)
            others = dict.fromkeys(button["formaction"] for button in form.buttons if "formaction" in button)
            self.forms += [form, *(Form(form.page, urljoin(form.page, other), form.fields) for other in others)]


def route_of(address):
    """Returns the URL pattern that the address resolves to."""
    return resolve(urlsplit(address).path).route


def forms_in(response):
    """Returns the POST forms of a page. A button with its own `formaction` counts as another."""
    is_html = response.get("Content-Type", "").startswith("text/html") and not response.streaming
    address = f"{response.request['PATH_INFO']}?{response.request.get('QUERY_STRING', '')}".removesuffix("?")
    return _Reader(response.text, address).forms if is_html else []


def form_at(client, address, action=None):
    """Opens a page, and returns its form that posts to `action`, or else to the page's own route."""
    wanted = route_of(action or address)
    return next(form for form in forms_in(client.get(address)) if form.route == wanted)


def shown_forms(client, ids):
    """Returns the forms of every page in the route matrix. `ids` come from `create_route_objects`."""
    pages = dict.fromkeys(
        path for method, path, _ in matrix_rows(ids) if method == "GET" and not path.startswith("/api/")
    )
    return [form for page in pages for form in forms_in(client.get(page))]


def every_form(client, ids):
    """Yields a form, and valid values for it, for each page route that takes a POST.

    tests/end_to_end/test_roles.py checks that the matrix has every route of the URLconf. A route whose form shows only
    in some states, or that only htmx posts to, gets a form that has nothing but the hidden tokens.
    """
    shown = shown_forms(client, ids)
    for method, path, valid in matrix_rows(ids):
        if method == "POST" and not path.startswith("/api/"):
            found = next((form for form in shown if form.action == path), None)
            yield found or Form("/", path, form_at(client, "/accounts/email/").tokens), valid
