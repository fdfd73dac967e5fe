"""The process that works out one what-if. It writes lines of JSON, each with fields of the row, and no row itself."""

import json
import os
import sys
import time
from typing import Any

import django

REPORT_EVERY_S = 0.5


class _Reporter:
    def __init__(self) -> None:
        self.reported_at = 0.0

    def progress(self, share: float) -> None:
        if time.monotonic() - self.reported_at >= REPORT_EVERY_S:
            self.report(progress=int(100 * share))

    def report(self, **fields: Any) -> None:
        self.reported_at = time.monotonic()
        try:
            print(json.dumps(fields), flush=True)
        except BrokenPipeError:  # the worker is gone, and its successor starts afresh
            os._exit(1)


def main(what_if_id: int) -> None:
    django.setup()
    from scheduling.models import WhatIf
    from scheduling.queries.replays.what_if import simulate_grant
    from tenants.errors import Conflict

    reporter = _Reporter()
    for what_if in WhatIf.objects.filter(pk=what_if_id):
        try:
            reporter.report(state=WhatIf.State.DONE, result=simulate_grant(what_if, reporter.progress), progress=100)
        except Conflict as nothing:
            reporter.report(state=WhatIf.State.EMPTY, problem=nothing.detail)


if __name__ == "__main__":
    main(int(sys.argv[1]))
