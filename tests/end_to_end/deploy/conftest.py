from tests.portal.conftest import postgres_url  # noqa: F401
