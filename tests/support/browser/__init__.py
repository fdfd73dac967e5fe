"""Drives a served portal in headless Chromium, through Playwright."""
