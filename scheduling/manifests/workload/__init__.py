"""The objects of a running job: its Job, pods, Secret, Services and claims, or the object that an operator runs."""
