"""Finds what to notify people of, with one module for each subject. These modules only read.

A source either turns the rows of a log into `Event`s, or yields the `Condition`s that hold now. A new one must be
listed in `audit_log.EVENT_BUILDERS`, `jobs.EVENT_TOPICS` or `routing.collect.CONDITION_SOURCES`.
"""
