"""The OpenAPI schema and the page that documents it."""

import io
import re

from django.core.management import call_command

from tests.support.api_client import Api


def test_the_schema_is_valid_and_made_without_a_warning(db):
    written = io.StringIO()
    call_command("spectacular", validate=True, fail_on_warn=True, stdout=written)
    assert "/api/v1/jobs/{id}/cancel/" in written.getvalue()


def test_the_schema_is_public_and_describes_authentication_and_errors(db):
    schema = Api(None).get("schema/").json
    operations = [operation for route in schema["paths"].values() for operation in route.values()]

    assert all(operation["security"] in ([{"token": []}], [{"attemptToken": []}]) for operation in operations)
    assert all("application/problem+json" in operation["responses"]["default"]["content"] for operation in operations)
    submit = schema["paths"]["/api/v1/jobs/"]["post"]
    assert {parameter["name"] for parameter in submit["parameters"]} == {"Idempotency-Key", "dry_run"}


def test_the_docs_page_is_public_and_loads_no_inline_or_third_party_content(client):
    page = client.get("/api/v1/docs/")
    files = re.findall(r'(?:src|href)="([^"]+\.(?:js|css))"', page.text)

    assert len(files) == 3
    assert all(name.startswith("/static/") and client.get(name).status_code == 200 for name in files)
    assert page.text.count("<script") == page.text.count("<script defer src=")
    assert "unsafe" not in page["Content-Security-Policy"]


def test_one_callers_query_string_does_not_affect_the_cached_schema(client, db, monkeypatch):
    monkeypatch.setattr("portal.api_urls.CachedSchemaGenerator.cached", {})
    client.get("/api/v1/schema/?version=mine")

    assert client.get("/api/v1/schema/").json()["info"]["version"] == "1"
