"""Explains the queue to users: whether a job can ever fit, why it waits, its position and its estimated start.

Only `feasibility` affects a plan: nothing is reserved for a job that can never run. This package may import the rest of
the engine, and runs the planner itself for estimates.
"""
