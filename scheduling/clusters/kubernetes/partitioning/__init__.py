"""Changes nodes' MIG and time-slicing layouts through NVIDIA's GPU Operator.

The configs themselves are built in `scheduling.manifests.partitioning`.
"""
