"""The chaos run, which injects faults into a production stack under load and then checks invariants.

`stack` starts the servers, `workload` submits jobs, and `run` injects the faults of `outages` and `cluster_faults`.
`checks` then examines the run's `history`.
"""
