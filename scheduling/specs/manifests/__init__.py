"""Turns a Kubernetes manifest into a job's fields, for the API, the form and the command line alike."""
