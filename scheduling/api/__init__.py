"""The REST API's routes for jobs, quotas, tenants, the fleet and reports. `urls` lists them all.

A view parses its input, fetches through `visible_to`, calls an action or a query, and serializes the result. It may
import anything in `scheduling` except `views` and `tasks`. The docstrings of views and serializers, and the
serializers' class names, are published in the OpenAPI schema.
"""
