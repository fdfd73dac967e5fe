"""Parsers and formatters for what people write and read: YAML, units, times, labels and credentials in text.

They import only `tenants.errors`. The command line uses them too, so only `time_zones` and `wording` may load Django.
"""
