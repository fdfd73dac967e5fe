"""Usage, wait and fairness reports, and the past use that fair share and budgets depend on.

Every figure is computed on request with Polars, from the tables that `archive` reads. Start at `scope` (what a report
covers), then `usage` or `waits`. This package only reads. It may import `models`, `engine`, `pods` and `tenants`, and
is the only one that imports Polars.
"""
