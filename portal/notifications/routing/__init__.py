"""Collects events from the sources, finds their recipients, and stores them as inbox rows and pending deliveries."""
