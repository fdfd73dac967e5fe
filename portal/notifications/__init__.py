"""Tells people what happened. It reads the other apps' rows, and none of them knows of it."""
