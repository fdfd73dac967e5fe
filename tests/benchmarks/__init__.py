"""Programs that measure the quality of scheduling decisions and, in `scale`, speed and memory.

Each one's docstring gives its command. Tests import their generators of workloads.
"""
