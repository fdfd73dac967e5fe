"""Tests of the Helm chart, the Compose file and the production settings."""
