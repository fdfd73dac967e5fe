"""Launches the attempts of jobs that were submitted to the portal.

`job` creates the attempt's Job and gets it admitted, and `pods` creates the workers. Jobs that an operator runs
continue in `operators`, and jobs that were created with kubectl are in `adopt`.
"""
