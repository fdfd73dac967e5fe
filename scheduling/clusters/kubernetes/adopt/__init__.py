"""Finds the jobs that teams create with kubectl under Kueue, admits them on the engine's nodes, and stops them.

Here `workload` is Kueue's Workload object, and `attempt` is Fairway's description of the run.
"""
