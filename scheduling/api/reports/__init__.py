"""API routes for the usage, wait and fairness reports."""
