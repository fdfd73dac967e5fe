"""Masks the credentials in the text of jobs, and erases the Secrets that came with a manifest once its job has ended.

It may import `models`, `pods` and `tenants`.
"""
