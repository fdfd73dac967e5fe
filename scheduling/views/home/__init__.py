"""The overview page, and the full lists of its alerts."""
