"""Reads that combine several models: the quotas in force, and the tenant tree over time. They write nothing.

They import `models` and the layers below it.
"""
