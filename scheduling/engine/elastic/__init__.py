"""Chooses the size of an elastic job: when it starts, when it is preempted, and as capacity comes free.

`sizes.py` finds the largest size that passes a test, `starts.py` sizes a waiting job, and `shrinking.py` and
`growth.py` resize a running one. A waiting job is queued at its smallest size, so the rest of the engine treats it like
any other gang.
"""
