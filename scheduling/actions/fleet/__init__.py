"""Changes to clusters and nodes: connecting, cordons, maintenance, GPU faults, MIG layouts and scale-up requests.

These write only rows, and the control cycle then changes the cluster. Of the other action packages, this one imports
only `attempts`.
"""
