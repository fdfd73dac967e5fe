"""One cluster at one moment, indexed for planning: free capacity, the queue, and usage against quota.

Begin with `snapshot.Snapshot`, through which all changes go, so that they can be undone. It imports the engine's types,
and `placement.topology` to tell which gangs are spread out.
"""
