"""Chooses the nodes for a job's workers, as close together in the topology as they can be. Begin with `fit.place`.

It reads `engine.state`, and knows nothing of the queue's order or of who may be preempted.
"""
