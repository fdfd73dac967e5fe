"""Renders the Helm chart, and runs its pods as local processes."""
