"""Keeps a cluster's namespaces, policies, priority classes and queues equal to the desired tenancy.

`sync` writes them, `preview` shows what it would write, and `handback` releases a cluster. The manifests come from
`scheduling.manifests.tenancy`.
"""
