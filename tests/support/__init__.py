"""Harnesses, builders and fixtures that test modules share.

Start at `world` (a small platform), `fixtures`, `engine.story` (the engine alone), `scenario` (the control cycle on a
simulated cluster) and `controlplane` (real Kubernetes programs). This package may import the product, and no other part
of the suite.
"""
