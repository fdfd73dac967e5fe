"""Explains the queue to users: whether a job can ever fit, why it waits, its position and its estimated start.

Nothing here affects a plan. It may import the rest of the engine, and runs the planner itself for estimates.
"""
