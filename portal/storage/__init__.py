"""Looks after the database as a whole: backups, restores, the move to PostgreSQL, timeouts and error classes.

The command line, the probes and the error pages use it. It imports no other package of `portal` but `config`.
"""
