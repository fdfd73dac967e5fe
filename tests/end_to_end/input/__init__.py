"""Tests that malformed, oversized and injected input is refused or stays text, at every way in."""
