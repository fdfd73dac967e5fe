"""Surveys a cluster for an import: its GPU models, its topology, and the tenants that its existing queues stand for.

Start with `cluster.survey_cluster`. Nothing here changes the cluster.
"""
