"""Builds the Kubernetes objects that Fairway writes, as plain dictionaries, from the desired state in `desired`.

These are pure functions, which send nothing. They may import `pods`, the engine and the parts of `tenants` that need no
Django. Reading a manifest that a user submits is in `scheduling.specs.manifests`.
"""
