"""Turns a Kubernetes manifest into a job's fields and roles, for the API, the form and the command line alike.

`reading` drives the other modules. `source` keeps the line of every field, so that an error can name it. Like the rest
of `specs`, this package writes no rows, and imports nothing above it.
"""
