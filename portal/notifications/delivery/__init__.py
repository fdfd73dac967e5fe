"""Sends pending deliveries: `outbox` claims and retries them, and `mail` and `webhook` are the two channels."""
