"""Finds what to notify people of, with one module for each subject. These modules only read.

A source either turns the rows of a log into `Event`s, or yields the `Condition`s that hold now. `routing.collect` lists
them.
"""
