"""Puts the clock of a portal that has this folder on its PYTHONPATH ahead by the seconds in a file."""

import os
import time
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

from django.core.cache.backends import base, locmem
from django.utils import timezone

AHEAD = Path(os.environ["FAIRWAY_TEST_CLOCK"])


def seconds():
    return time.time() + float(AHEAD.read_text())


timezone.now = lambda: datetime.fromtimestamp(seconds(), UTC)
base.time = locmem.time = SimpleNamespace(time=seconds)  # the cache spaces out periodic work, such as sampling
