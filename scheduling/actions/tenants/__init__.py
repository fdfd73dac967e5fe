"""The changes to tenants and people that also touch jobs, such as removing a team and cancelling what it runs.

The rest are in `tenants.actions`, which may not import `scheduling`. This package may import that, `attempts` and
`jobs`.
"""
