"""The state machine of a job and its attempts: locking, starting, preempting, stopping, checkpoints and logs.

`lifecycle` has the lock order and the table of states, `transitions` the steps of an attempt, and `changes` the
collector through which the steps of many jobs are written together. The other action packages build on this one, and it
imports none of them.
"""
