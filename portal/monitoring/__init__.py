"""Health probes and Prometheus metrics.

They only read, through the queries and models of `scheduling` and `tenants`.
"""
