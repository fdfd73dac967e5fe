"""Chooses the running jobs to preempt or move for a waiting one. Begin with `search.PreemptionSearch`.

`policy` says who may be a victim, `cost` and `victims` what each costs, `candidates` which nodes are searched,
`node_costs` what each node costs, and `simulation` proves the result. It imports `engine.state` and `engine.placement`.
"""
