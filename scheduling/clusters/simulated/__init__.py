"""A simulated cluster for the demo and tests: declared nodes, programs that run by the clock, an autoscaler and MIG.

Its state lives in stores that the caller provides, so nothing here imports Django.
"""
