"""Decides which waiting job goes next, and whether it is admitted. Begin with `queue_pass` and `admission`.

The fair-share order, reservations, holds and the search budget are here. It imports `engine.state`, `engine.placement`
and `engine.preemption`, and `explain.feasibility` so that nothing is reserved for a job that can never run.
"""
