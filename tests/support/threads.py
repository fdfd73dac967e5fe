"""Runs calls concurrently, for tests of races."""

import threading
from concurrent.futures import ThreadPoolExecutor

from django.db import connection


def run_concurrently(calls):
    """Starts the calls at once, each with its own thread and database connection, and returns their results."""
    gate = threading.Barrier(len(calls))

    def run(call):
        try:
            connection.ensure_connection()
            gate.wait()
            return call()
        finally:
            connection.close()

    with ThreadPoolExecutor(len(calls)) as threads:
        return list(threads.map(run, calls))
