"""The app of people, teams, quotas and the declared fleet, with the bases that `scheduling` builds its pages and API
on.

Clusters and pools are here because quotas refer to them. This is the bottom layer: it imports neither `scheduling` nor
`portal`.
"""
