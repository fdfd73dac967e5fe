"""Generators of malformed, oversized and injected input."""
