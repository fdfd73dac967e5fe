"""Tests of a served portal in headless Chromium."""
