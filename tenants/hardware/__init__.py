"""Facts about GPUs and nodes: MIG geometry, locality, topology labels, XID errors and which pool a node is in.

This is plain Python, which backends and manifests use too. It imports only `tenants.formats`, and no Django.
"""
