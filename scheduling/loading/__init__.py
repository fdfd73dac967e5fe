"""Rows -> the engine's types."""

from scheduling.loading.jobs import engine_job, engine_tier
from scheduling.loading.largest import load_largest, why_it_never_fits
from scheduling.loading.quotas import load_tenants
from scheduling.loading.snapshot import load_snapshot

__all__ = ["engine_job", "engine_tier", "load_largest", "load_snapshot", "load_tenants", "why_it_never_fits"]
