"""The protocols through which the control cycle reads and changes a cluster, and the backends that implement them.

Start with `base.Backend`. `kubernetes` implements it on a real API server and `simulated` in the database, and
`telemetry` reads GPU utilisation. This package may import `manifests`, `pods`, the engine and the parts of `tenants`
that need no Django. It never imports Django or a model.
"""
