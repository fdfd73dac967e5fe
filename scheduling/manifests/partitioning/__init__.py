"""The config files from which NVIDIA's MIG manager and device plugin read a node's layout."""
