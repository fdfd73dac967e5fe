"""A real OpenID Connect provider on loopback, and a browser that goes through it."""

from urllib.parse import urlsplit

import pytest
import requests
from oidc_provider_mock import run_server_in_thread

from portal.config import services
from tests.support.pages.reading import Page


class Provider:
    def __init__(self, url):
        self.url = url
        self.http = requests.Session()
        self.http.trust_env = False
        uris = {"redirect_uris": ["http://localhost/accounts/sso/callback/"]}
        self.client = self.http.post(f"{url}/oauth2/clients", json=uris).json()

    def authorize(self, url, subject, **claims):
        """Sign in at the provider, and return the path to which it sends the browser back."""
        assert url.startswith(f"{self.url}/")
        self.http.put(f"{self.url}/users/{subject}", json=claims).raise_for_status()
        answer = self.http.post(url, data={"sub": subject}, allow_redirects=False)
        return urlsplit(answer.headers["Location"])._replace(scheme="", netloc="").geturl()


@pytest.fixture(scope="package")
def running_provider():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")
        patch.setenv("no_proxy", "localhost")
        with run_server_in_thread(require_client_registration=True) as server:
            yield Provider(f"http://localhost:{server.server_port}")


@pytest.fixture
def provider(running_provider, settings, monkeypatch):
    monkeypatch.setenv("FAIRWAY_OIDC_CLIENT_ID", running_provider.client["client_id"])
    monkeypatch.setenv("FAIRWAY_OIDC_CLIENT_SECRET", running_provider.client["client_secret"])
    settings.FAIRWAY_OIDC_ISSUER = running_provider.url
    settings.SOCIALACCOUNT_PROVIDERS = services.read_providers(running_provider.url)
    settings.FAIRWAY_OIDC_ADMIN_GROUPS, settings.FAIRWAY_OIDC_ALLOWED_GROUPS = ["ops"], ["staff"]
    return running_provider


@pytest.fixture
def browser(visit):
    return lambda username=None: visit(username, headers={"Host": "localhost"})


@pytest.fixture
def arrive(world, provider, browser):
    """Runs the authorisation code flow in a new browser, and returns the browser and the page on which it lands."""

    def flow(subject, name, groups=("staff",), next_url="/accounts/", **claims):
        visitor = browser()
        onward = visitor.client.get("/accounts/sso/", {"next": next_url}).url
        back = provider.authorize(onward, subject, preferred_username=name, groups=list(groups), **claims)
        return visitor, Page(visitor.client.get(back, follow=True))

    return flow
