"""Sends scale-up requests to a cluster's autoscaler, and follows each to its end. The control cycle calls it."""
