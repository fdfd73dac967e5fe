"""Read-only questions about jobs, queues, quotas and the fleet, shared by the pages, the API and the control cycle.

A query returns plain values and commits nothing to the database. It may import `actions` (to draft or preview a
change), `snapshot`, `reports`, `models` and the engine, but not `control`, `forms`, `views` or `api`.
"""
