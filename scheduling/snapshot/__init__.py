"""Converts database rows to the engine's types, and caches what it has converted.

`load.load_snapshot` is the entry point. Triggers write a change log (`triggers`, `change_log`), by which `cache` and
`platform_cache` stay up to date. This package may import the models, reports, engine, manifests and pods, and no
action, query or view.
"""
