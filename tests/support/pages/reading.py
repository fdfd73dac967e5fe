"""Reads a page as a browser would: its visible text, and what its forms would send."""

from collections import defaultdict
from html.parser import HTMLParser

BLOCKS = ("td", "th", "dt", "dd", "p", "h1", "h2", "h3", "small", "strong")


class Page(HTMLParser):
    """A parsed response, with its visible text and the values that its forms would send."""

    def __init__(self, response):
        super().__init__()
        self.response, self.status, self.html = response, response.status_code, response.text
        self.fields, self.buttons = defaultdict(list), {}
        self._words, self._texts_by_id = [], defaultdict(list)
        self._open = []  # tag, attributes
        self.feed(self.html)

    @property
    def text(self):
        return _tidy(self._words)

    def part(self, element_id):
        """Returns the visible text of the element with this id."""
        return _tidy(self._texts_by_id[element_id])

    def problem(self, field):
        """Returns the error that is shown for a form field."""
        return self.part(f"id_{field}_error")

    @property
    def asks(self):
        """Whether this is a confirmation page."""
        return "confirmed" in self.buttons

    @property
    def confirmation_data(self):
        """The data that a confirmation page posts when the user confirms."""
        return self.fields | {"confirmed": self.buttons["confirmed"]}

    @property
    def url(self):
        return self.response.wsgi_request.get_full_path()

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        if tag in BLOCKS:
            self._add(" ")
        if tag == "input":
            self._read_input(attrs)
        elif tag == "button" and "name" in attrs:
            self.buttons[attrs["name"]] = attrs.get("value", "")
        elif tag == "textarea":
            self.fields[attrs["name"]].append("")
        elif tag == "select" and "disabled" not in attrs:
            self.fields[attrs["name"]].append(None)
        elif tag == "option" and "disabled" not in (select := self._open[-1][1]):
            values = self.fields[select["name"]]
            if "selected" in attrs or values[-1] is None:
                values[-1] = attrs.get("value")
        if tag not in ("input", "meta", "link", "img"):
            self._open.append((tag, attrs))

    def _read_input(self, attrs):
        if attrs.get("type") in ("checkbox", "radio"):
            self.fields[attrs["name"]] += [attrs.get("value", "on")] if "checked" in attrs else []
        elif "disabled" not in attrs:
            self.fields[attrs["name"]].append(attrs.get("value") or "")

    def handle_endtag(self, tag):
        if self._open and self._open[-1][0] == tag:
            name = self._open.pop()[1].get("name")
            if tag == "select" and self.fields.get(name) == [None]:  # it has no options, and so sends nothing
                del self.fields[name]
        if tag in BLOCKS:
            self._add(" ")

    def handle_data(self, data):
        tag, attrs = self._open[-1] if self._open else ("", {})
        if tag == "textarea":
            self.fields[attrs["name"]][-1] = data.removeprefix("\n")
        elif tag != "title":
            self._add(data)

    def _add(self, text):
        self._words.append(text)
        for _, attrs in self._open:
            self._texts_by_id[attrs.get("id")].append(text)


def _tidy(texts):
    return " ".join("".join(texts).split())


class Visitor:
    """Opens pages and submits forms through a test client."""

    def __init__(self, client):
        self.client = client

    def open(self, url, **headers):
        return Page(self.client.get(url, headers=headers))

    def press(self, url, data=None):
        """Posts the data, follows redirects, and returns the resulting page."""
        return Page(self.client.post(url, data, follow=True))

    def agree(self, page):
        """Confirms on a confirmation page."""
        return self.press(page.url, page.confirmation_data)

    def confirm(self, url, data=None):
        """Submits a form that must ask for confirmation, and confirms."""
        return self.agree(self.press(url, data))

    def fill(self, url, changes):
        """Opens a form, changes some of its fields, and submits them all."""
        return self.press(url, self.open(url).fields | changes)


HTML_INJECTION = "\"'><script>alert(1)</script>{{ 7|add:7 }}"
