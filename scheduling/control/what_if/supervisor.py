"""Runs queued what-ifs, one at a time in the whole portal, each in a child process of low priority.

A thread would hold the interpreter against cycles and pages. The row is the only state: if its worker dies, the lease
runs out and another starts it again.
"""

import json
import logging
import os
import select
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from typing import IO, Any

from django.db import IntegrityError, connection, transaction
from django.db.models import Exists, OuterRef
from django.utils import timezone

from scheduling.models import WhatIf
from tenants.models import QuotaRequest

log = logging.getLogger(__name__)

State = WhatIf.State
CHILD = (sys.executable, "-m", "scheduling.control.what_if.child")
NICENESS = 10
LEASE_DURATION = timedelta(seconds=20)
RENEW_EVERY_S = 1
TIMEOUT_S = 30 * 60
MAX_TRIES = 3
FRESH_FOR = timedelta(days=1)


def start_next() -> None:
    """Starts the next what-if in a thread, so that it takes no task thread from cycles and delays no shutdown."""
    if what_if := claim_next():
        threading.Thread(target=_in_background, args=(what_if,), name="what-if", daemon=True).start()


def claim_next() -> WhatIf | None:
    """Claims and returns the newest queued what-if, which someone is likeliest to await. None while another runs."""
    now = timezone.now()
    for running in WhatIf.objects.filter(state=State.RUNNING):
        if running.lease_until and running.lease_until > now:
            return None
        _retry(running)
    _sync_with_requests()
    if what_if := WhatIf.objects.filter(state=State.QUEUED).order_by("-asked_at", "-pk").first():
        queued = WhatIf.objects.filter(pk=what_if.pk, state=State.QUEUED, tries=what_if.tries)
        what_if.tries += 1
        with suppress(IntegrityError), transaction.atomic():  # another worker has started another
            if queued.update(state=State.RUNNING, tries=what_if.tries, lease_until=now + LEASE_DURATION):
                return what_if
    return None


def _sync_with_requests() -> None:
    """Queues a fresh what-if for the whole amount of each pending request. A decided one keeps those that are done."""
    now, pending = timezone.now(), QuotaRequest.objects.filter(state=QuotaRequest.State.PENDING)
    stale = WhatIf.objects.filter(request__in=pending, finished_at__lt=now - FRESH_FOR)
    obsolete = WhatIf.objects.filter(state=State.QUEUED).exclude(request__in=pending)
    for unwanted in (stale, obsolete):
        if unwanted.exists():  # even a delete of nothing would queue for SQLite's one writer
            unwanted.delete()
    whole = WhatIf.objects.filter(request=OuterRef("pk"), guaranteed=OuterRef("guaranteed"), limit=OuterRef("limit"))
    missing = [
        WhatIf(request=request, guaranteed=request.guaranteed, limit=request.limit, asked_at=request.requested_at)
        for request in pending.exclude(Exists(whole))
    ]
    WhatIf.objects.bulk_create(missing, ignore_conflicts=True)


def _in_background(what_if: WhatIf) -> None:
    try:
        supervise(what_if)
    except Exception:
        log.exception("The %s was cut short.", what_if)
    finally:
        connection.close()


def supervise(what_if: WhatIf) -> None:
    """Stores what the child reports, and kills it if the row is deleted or taken over."""
    deadline = time.monotonic() + TIMEOUT_S
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [*CHILD, str(what_if.pk)]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=environment) as child:
        assert child.stdout
        try:
            with suppress(OSError):  # this process has a lower priority already
                os.setpriority(os.PRIO_PROCESS, child.pid, NICENESS)
            for fields in _reports(child.stdout):
                if not _store(what_if, **fields) or "state" in fields:
                    return
                if time.monotonic() > deadline:
                    _store(what_if, state=State.FAILED, problem=f"It was given up after {TIMEOUT_S // 60} minutes.")
                    return
        finally:
            child.kill()
    _retry(what_if)


def _retry(what_if: WhatIf) -> None:
    """Queues the what-if again after its worker or child has died, as in a restart, or fails it after MAX_TRIES."""
    if what_if.tries < MAX_TRIES:
        _store(what_if, state=State.QUEUED, progress=0)
    else:
        problem = f"The replay broke off {MAX_TRIES} times. The worker's log has the cause."
        _store(what_if, state=State.FAILED, problem=problem)


def _reports(output: IO[bytes]) -> Iterator[dict[str, Any]]:
    """Yields the child's lines until it exits, and an empty report whenever it is silent."""
    unread = b""
    while True:
        if not select.select([output], [], [], RENEW_EVERY_S)[0]:
            yield {}
        elif more := os.read(output.fileno(), 2**16):
            *lines, unread = (unread + more).split(b"\n")
            yield from map(json.loads, lines)
        else:
            return


def _store(what_if: WhatIf, **fields: Any) -> bool:
    """Stores these fields and renews the lease. Returns False if the row is no longer this worker's."""
    now = timezone.now()
    if fields.get("state", State.RUNNING) not in WhatIf.UNFINISHED:
        fields["finished_at"] = now
    mine = WhatIf.objects.filter(pk=what_if.pk, state=State.RUNNING, tries=what_if.tries)
    return bool(mine.update(lease_until=now + LEASE_DURATION, **fields))
