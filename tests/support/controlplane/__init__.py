"""A real Kubernetes control plane on loopback, with fake nodes.

`plane` runs etcd, the API server, the controller manager and the scheduler. `kubelet` fakes the nodes. `kueue`,
`volcano` and `operators` are stand-ins for those controllers, and `real_kueue` and `real_operators` run the real ones
when a setting names their binaries. `fixtures` and `portal` offer all this to tests.
"""
