"""The control cycle, which makes each cluster match the database, and the other work that only workers do.

Start at `cycle`, whose steps are `observe`, `apply` and `reconcile`, under a `lease`. The subpackages hold the rest, by
subject. This package may import everything in `scheduling` but the views, the API and the tasks.
"""
