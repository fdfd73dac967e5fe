"""The doctor: checks of whether Fairway can manage a cluster, each with a fix for what it finds.

`checks` lists and runs them, and the other modules hold the checks by subject. None of them changes the cluster.
"""
