"""The usage, queue-wait and fairness report pages."""
