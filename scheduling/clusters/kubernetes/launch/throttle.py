"""A rate limit for the requests that a waiting launch would otherwise repeat in every cycle."""

import time

RECHECK_S = 3


class Throttle:
    """Allows one request for each subject, and another once `expire` has found that one to be RECHECK_S old."""

    def __init__(self) -> None:
        self._allowed_at: dict[str, float] = {}

    def allow(self, subject: str) -> bool:
        """Returns whether a request about this subject may be sent now, and counts it if so."""
        is_allowed = subject not in self._allowed_at
        self._allowed_at.setdefault(subject, time.monotonic())
        return is_allowed

    def expire(self) -> None:
        cutoff = time.monotonic() - RECHECK_S
        self._allowed_at = {subject: at for subject, at in self._allowed_at.items() if at > cutoff}
