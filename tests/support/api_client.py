"""Clients of the API with one interface: `Api` calls it in this process, and `HttpApi` over HTTP."""

import json
from dataclasses import dataclass
from http.client import HTTPConnection
from urllib.parse import urlsplit

from django.test import Client

JOB = {"name": "train", "image": "registry.example.com/train:1", "gpus": 8}


@dataclass
class ApiResponse:
    status: int
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def results(self):
        return self.json["results"]

    @property
    def problem(self):
        """The status, code and field of the response, which must be a problem document."""
        assert self.headers["Content-Type"] == "application/problem+json", self.body
        assert self.json["status"] == self.status
        assert all(self.json[name] for name in ("type", "title", "detail"))
        return self.status, self.json["code"], self.json["field"]


def fetch(url, method="GET", body=None, headers=None):
    """Sends one HTTP request, following no redirect and using no proxy."""
    address = urlsplit(url)
    connection = HTTPConnection(address.netloc, timeout=300)  # it only bounds a failure
    try:
        connection.request(method, address._replace(scheme="", netloc="").geturl(), body, headers or {})
        response = connection.getresponse()
        return ApiResponse(response.status, response.headers, response.read())
    finally:
        connection.close()


class Api:
    def __init__(self, token):
        self.token = token

    def call(self, method, path, body=None, headers=None):
        """Sends a request under /api/v1/. A body of bytes is sent as it is, and any other as JSON."""
        content = body if isinstance(body, bytes) else b"" if body is None else json.dumps(body).encode()
        usual = {"Content-Type": "application/json"} if content else {}
        if self.token:
            usual["Authorization"] = f"Bearer {self.token}"
        return self.send(method, f"/api/v1/{path}", content, usual | (headers or {}))

    def send(self, method, path, content, headers):
        client = Client(enforce_csrf_checks=True)
        response = client.generic(method, path, content, headers.pop("Content-Type", ""), headers=headers)
        return ApiResponse(response.status_code, response.headers, response.getvalue())

    def get(self, path, **options):
        return self.call("GET", path, **options)

    def post(self, path, body=None, **options):
        return self.call("POST", path, body, **options)

    def put(self, path, body):
        return self.call("PUT", path, body)

    def patch(self, path, body):
        return self.call("PATCH", path, body)

    def delete(self, path):
        return self.call("DELETE", path)


class HttpApi(Api):
    def __init__(self, url, token):
        super().__init__(token)
        self.url = url

    def send(self, method, path, content, headers):
        return fetch(self.url + path, method, content, headers)
