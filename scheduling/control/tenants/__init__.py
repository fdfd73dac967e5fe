"""Control of tenants: their namespaces and queues in each cluster, metering, quota moves and removed teams."""
