"""Queries about single jobs and sweeps: filters, logs, failures, results, roles and the work at risk."""
