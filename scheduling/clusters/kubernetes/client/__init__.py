"""A small Kubernetes client that works on plain JSON, after the pattern of client-go.

`connection` sends requests, `api` has the verbs and `kinds` the resources. An `informer` watches one kind into a cache,
a `lister` reads objects live or from memory, and `objects` reads their common fields.
"""
