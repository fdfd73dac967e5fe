"""Jobs that teams create with kubectl under Kueue: finding them, admitting them on the engine's nodes, and stopping
them.

Here `workload` is Kueue's Workload object, and `attempt` is Fairway's description of the run.
"""
