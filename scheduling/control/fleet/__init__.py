"""Control of a cluster as a whole: its node inventory, cordons, the doctor's report, and releasing the cluster."""
