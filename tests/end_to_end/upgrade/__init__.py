"""Tests that what a released version stored, and the jobs that it started, survive an upgrade."""
