"""The objects that a cluster holds for tenants and tiers: namespaces, admission policies, priority classes and queues.

`cluster.cluster_manifests` yields them all.
"""
