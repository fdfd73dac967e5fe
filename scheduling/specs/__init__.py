"""Serializers that validate jobs and fleet changes, with the same fields in a form, a file and the API.

Specs read rows but never write them. They may import `snapshot`, `models`, `pods` and the other lower layers, and
`tenants`, but not `actions`. A serializer's docstring is part of the OpenAPI schema.
"""
