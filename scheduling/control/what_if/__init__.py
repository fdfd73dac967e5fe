"""Runs the what-if replays of quota requests, each in a `child` process under a `supervisor` thread."""
