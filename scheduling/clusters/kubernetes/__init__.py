"""The backend for a real Kubernetes cluster.

`backend` serves the control cycle and `inspector` serves admins' read-only questions; the rest are their parts. Only
this package imports the Kubernetes client. That takes a second to load, so callers import these modules late.
"""
