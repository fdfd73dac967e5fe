"""An independent check of each decision before it is applied: node capacity, whole gangs, quota and preemption.

It works everything out again from plain values. It imports the engine's types and none of the planner's rules or
indexes, so that one mistake cannot be in both. The live cycle, replays and the property tests all use it.
"""
