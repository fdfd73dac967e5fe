"""The history of jobs as Polars tables: attempts, waits, the causes of waits, and demand.

`tables` defines the columns, `extract` fills them from the database's rows, and `volumes` stores them once jobs have
finished. `selection` reads both as one, and is what reports call. Nothing here imports the reports above it.
"""
