import io
import re

from django.core.management import call_command

from tests.support.api_client import Api


def test_the_schema_is_valid_and_made_without_a_warning(db):
    written = io.StringIO()
    call_command("spectacular", validate=True, fail_on_warn=True, stdout=written)
    assert "/api/v1/jobs/{id}/cancel/" in written.getvalue()


def test_the_schema_needs_no_token_and_tells_of_tokens_and_problems(db):
    schema = Api(None).get("schema/").json
    operations = [operation for route in schema["paths"].values() for operation in route.values()]

    assert all(operation["security"] in ([{"token": []}], [{"attemptToken": []}]) for operation in operations)
    assert all("application/problem+json" in operation["responses"]["default"]["content"] for operation in operations)
    submit = schema["paths"]["/api/v1/jobs/"]["post"]
    assert {parameter["name"] for parameter in submit["parameters"]} == {"Idempotency-Key", "dry_run"}


def test_the_docs_need_no_token_and_nothing_inline_or_from_elsewhere(client):
    page = client.get("/api/v1/docs/")
    files = re.findall(r'(?:src|href)="([^"]+\.(?:js|css))"', page.text)

    assert len(files) == 3
    assert all(name.startswith("/static/") and client.get(name).status_code == 200 for name in files)
    assert page.text.count("<script") == page.text.count("<script defer src=")
    assert "unsafe" not in page["Content-Security-Policy"]


def test_one_callers_query_does_not_get_into_the_schema_that_is_kept(client, db, monkeypatch):
    monkeypatch.setattr("portal.api_urls.CachedSchemaGenerator.cached", {})
    client.get("/api/v1/schema/?version=mine")

    assert client.get("/api/v1/schema/").json()["info"]["version"] == "1"
