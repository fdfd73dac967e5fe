"""Rows -> the engine's types."""

from scheduling.snapshot.feasibility import load_largest, why_it_never_fits
from scheduling.snapshot.jobs import engine_job, engine_tier
from scheduling.snapshot.load import load_snapshot
from scheduling.snapshot.quotas import load_tenants

__all__ = ["engine_job", "engine_tier", "load_largest", "load_snapshot", "load_tenants", "why_it_never_fits"]
