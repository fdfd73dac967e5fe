"""Draws charts as inline SVG, for the portal's pages and the simulator's report.

It knows nothing of jobs or quotas. It imports only `tenants.formats`, and no Django.
"""
