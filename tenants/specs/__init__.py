"""The specs of tenants, quotas, people and the declared fleet, with the fields and bases that all specs share.

A spec is a DRF serializer that validates one kind of input, for the form, the platform file and the API alike. Specs
import `models` and the layers below it. A serializer's docstring is published in the OpenAPI schema.
"""
