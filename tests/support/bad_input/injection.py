"""Text that injects markup, formulas or headers if it is not escaped, and the API fields that it can be put in."""

from html.parser import HTMLParser

from drf_spectacular.generators import SchemaGenerator

from tests.support.routes import read_matrix

# Short enough for a name. It is a formula, leaves either quote and any element, and is a template of four kinds.
LINE = "=1+1\" onmark=' onmark=1 </textarea></title><x-mark>$(HOME){{7|add:7}}%s{0};@a 日本語 عربى🚀"
LINES = f"{LINE[:61]}\r\nBcc: x\n-2\n---\nkind: Pod\u2028\x1b[2J\u202e"
NUL = "a\0b"


class InjectedMarkup(HTMLParser):
    """Collects in `found` the signs that a page took the text for markup, or escaped it twice."""

    def __init__(self, html):
        super().__init__()
        self.found = ["escaped twice"] * ("&amp;lt;x-mark" in html)
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.found += [name for name in (tag, *dict(attrs)) if name in ("x-mark", "onmark")]


def matrix_rows(ids):
    """Returns the method, the path and a valid body for each row of the route matrix."""
    return ((method, path, body) for method, path, _, body in read_matrix(ids))


class Schema:
    """Lists the API's parameters and body fields, from its OpenAPI schema."""

    def __init__(self):
        self.document = SchemaGenerator().get_schema(public=True)

    def operation(self, method, path):
        steps = path.split("/")

        def matches(template):
            parts = template.split("/")
            return len(parts) == len(steps) and all(a == b or a[:1] == "{" for a, b in zip(parts, steps, strict=True))

        templates = sorted(filter(matches, self.document["paths"]), key=lambda template: template.count("{"))
        return self.document["paths"][templates[0]].get(method.lower(), {}) if templates else {}

    def parameters(self, method, path):
        return [each["name"] for each in self.operation(method, path).get("parameters", []) if each["in"] == "query"]

    def bodies(self, method, path, valid, text):
        """Yields copies of the valid body with the text in one field at a time, at any depth."""
        if body := self.operation(method, path).get("requestBody"):
            yield from self._with_text(body["content"]["application/json"]["schema"], valid, text)

    def _with_text(self, node, valid, text):
        if "$ref" in node:
            node = self.document["components"]["schemas"][node["$ref"].rpartition("/")[2]]
        if node.get("readOnly"):
            return
        for option in (*node.get("allOf", []), *node.get("oneOf", [])):
            yield from self._with_text(option, valid, text)
        given = valid if isinstance(valid, dict) else {}
        for name, inner in node.get("properties", {}).items():
            yield from (given | {name: value} for value in self._with_text(inner, given.get(name), text))
        if "additionalProperties" in node:
            yield given | {text: "1"}
            yield from (given | {"A": value} for value in self._with_text(node["additionalProperties"], None, text))
        if "items" in node:
            first = valid[0] if isinstance(valid, list) else None
            yield from ([value] for value in self._with_text(node["items"], first, text))
        if node.get("type") == "string":
            yield text
