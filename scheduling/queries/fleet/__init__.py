"""Queries about clusters and nodes: health, pool load, the map, cordons, maintenance, MIG layouts and GPU use."""
