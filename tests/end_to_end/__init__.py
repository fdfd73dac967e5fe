"""Tests that span the packages: every route, a real browser, a real control plane, deployment and upgrades."""
