"""Queries that run the engine on a snapshot: why jobs wait, dry runs, a team's queue and the GPUs that are available.

Start at `publisher`, through which pages and the API get pending reasons, queue positions and start estimates.
"""
