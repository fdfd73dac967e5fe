"""Tests of the portal on a real Kubernetes control plane with fake nodes."""
