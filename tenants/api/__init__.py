"""The REST API for people, tenants, quotas and the declared fleet, with the bases that every other API view uses.

Views read through `visible_to` and write through `actions`. Their docstrings, and their serializers', are published in
the OpenAPI schema.
"""
