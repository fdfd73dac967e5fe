"""Signs in to a served portal and submits jobs to it over HTTP."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPException
from urllib.parse import urlencode

from tests.support.api_client import JOB, fetch
from tests.support.waiting import eventually

SHORT_JOB = JOB | {"tenant": "speech", "gpus": 1, "command": "sleep 0"}


def assert_a_new_job_runs(api):
    job = api.post("jobs/", SHORT_JOB).json["id"]
    eventually(lambda: api.get(f"jobs/{job}/").json["state"] == "succeeded", "a new job to run")


@contextmanager
def concurrent_submissions(api):
    """Submits jobs from four clients throughout the block, and yields the growing list of accepted ids.

    The block begins once some have been accepted.
    """
    accepted, is_over = [], threading.Event()

    def submit():
        while not is_over.is_set():
            with suppress(OSError, HTTPException):
                answer = api.post("jobs/", SHORT_JOB)
                assert answer.status == 201, answer.body
                accepted.append(answer.json["id"])

    with ThreadPoolExecutor() as threads:
        clients = [threads.submit(submit) for _ in range(4)]
        try:
            eventually(lambda: len(accepted) >= 12 or any(client.done() for client in clients), "submissions")
            yield accepted
        finally:
            is_over.set()
    for client in clients:
        client.result()


def sign_in(portal, username, password):
    address = portal.url + "/accounts/login/"
    csrf = re.search(r"csrftoken=(\w+)", fetch(address).headers["Set-Cookie"])[1]
    form = urlencode({"username": username, "password": password, "csrfmiddlewaretoken": csrf})
    headers = {"Cookie": f"csrftoken={csrf}", "Content-Type": "application/x-www-form-urlencoded"}
    return fetch(address, "POST", form, headers)
