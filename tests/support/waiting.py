"""Waits for a condition, so that no test has to wait for a fixed time."""

import time

TIMEOUT_S = 120  # generous, since only a failing test waits this long


def eventually(check, what="the condition"):
    """Calls `check` until it returns something true, and returns that. Fails after TIMEOUT_S."""
    deadline, pause = time.monotonic() + TIMEOUT_S, 0.01
    while not (result := check()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}"
        time.sleep(pause)
        pause = min(0.1, pause * 1.5)
    return result
