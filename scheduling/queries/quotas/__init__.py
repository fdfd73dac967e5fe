"""Queries about tenants and their quotas: usage, budgets, grants, exposure to reclaim, and previews of a change."""
