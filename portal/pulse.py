"""A liveness probe for Celery's processes, which serve no HTTP: `python -m portal.pulse SECONDS`.

A worker touches FAIRWAY_PULSE_FILE with each heartbeat that reaches the broker, and beat with each task that it sends.
Neither waits for a task, so a cluster that is down fails no probe. Probes run often, so this loads no Django.
"""

import os
import sys
import time
from pathlib import Path


def touch(**_: object) -> None:
    if path := os.environ.get("FAIRWAY_PULSE_FILE"):
        Path(path).touch()


def check_pulse(most_age_s: float) -> str | None:
    """Returns an error message if the pulse file is missing or too old, or else None."""
    if not (path := os.environ.get("FAIRWAY_PULSE_FILE")):
        return "FAIRWAY_PULSE_FILE is not set."
    try:
        age_s = time.time() - Path(path).stat().st_mtime
    except FileNotFoundError:
        return "No pulse yet: the process has not reached Redis."
    return f"No pulse for {age_s:.0f} s: the process is stuck, or cannot reach Redis." if age_s > most_age_s else None


if __name__ == "__main__":
    sys.exit(check_pulse(float(sys.argv[1])))
