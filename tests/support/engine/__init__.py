"""Drives the scheduling engine alone, with no database or cluster."""
