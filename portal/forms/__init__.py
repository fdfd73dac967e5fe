"""Middleware for every form: one that is sent twice acts once, and one sent after its session ended is kept as a draft.

The forms themselves are in `tenants.forms` and `scheduling.forms`. This package imports only `tenants`.
"""
