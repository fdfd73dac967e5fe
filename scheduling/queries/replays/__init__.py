"""Feeds a cluster's history to the simulator: the export of a trace, and the what-if of a quota request."""
