"""Decides which waiting jobs a pool should add nodes for, and books the new nodes for those jobs.

It may import the rest of the engine. `control.autoscaling` sends the requests to the cluster.
"""
