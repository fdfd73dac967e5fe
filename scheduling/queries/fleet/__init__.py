"""Queries about clusters and nodes: health, the map, cordons, maintenance, MIG layouts and measured GPU use."""
