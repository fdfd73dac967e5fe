"""Tests that tokens, webhooks and sessions stop working when the rights behind them end."""
