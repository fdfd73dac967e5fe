"""Every write to people, tenants, quotas and the declared fleet. Pages, the API and commands all call these.

An action takes a keyword-only `actor`, checks their rights and its input, and writes the change and its audit entry in
one transaction. It may import `specs`, `queries`, `models` and the layers below them.
"""
