"""The app of people, teams, quotas and the declared fleet.

It also has the base classes for the pages and API of `scheduling`. Clusters and pools are here because quotas refer to
them. This is the bottom layer: it imports neither `scheduling` nor `portal`.
"""
