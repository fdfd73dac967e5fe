"""Every write to jobs, attempts and the fleet, as a named function that pages, the API, commands and tasks share.

An action that takes an `actor` checks its rights and writes the audit entry. One that takes none is a step of the
control cycle, and runs in the cycle's transaction.

This package may import `specs`, `snapshot`, `reports`, `models` and what lies below them, and `tenants`. It never
imports `queries`, `forms`, `control`, the views or the API.
"""
