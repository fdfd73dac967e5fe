"""Builds the `Observation` that a control cycle starts from.

`view` reads the objects and `observation` interprets them. `occupancy` and `terminations` are informers' event
handlers, which remember what a pod's deletion would erase.
"""
