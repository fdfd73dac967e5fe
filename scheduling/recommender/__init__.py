"""Recommends MIG layouts from the demand for each kind of GPU slice. Begin with `recommend.recommend`.

It imports the engine and the flavor names in `snapshot.flavor_pools`, and no Django.
"""
