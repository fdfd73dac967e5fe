"""Samples GPU use and faults from DCGM, in a task of its own. Start at `sampling`."""
