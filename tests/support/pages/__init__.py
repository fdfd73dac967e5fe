"""Reads pages and submits forms through Django's test client, with no browser."""
