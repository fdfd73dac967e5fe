"""Builders of Kubernetes objects and desired state, with ordinary values that a test can override."""
