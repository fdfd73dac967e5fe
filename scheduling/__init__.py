"""The app of jobs and clusters: the engine, the control cycle, the backends, and their pages, API and reports.

It may import `tenants`, and not `portal`. docs/internals.md follows one job through its packages.
"""
